#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "layout.h"

namespace nats_native {

struct CommandHeader {
  uint32_t size;
  Op op;
  double id;
  double duration;
  double sequence;
  uint32_t limit;
  uint32_t lease;
  uint32_t call;
  uint32_t consumer;
  uint32_t subject_length;
  uint32_t reply_length;
  uint32_t header_length;
  uint32_t body_length;
};

static_assert(sizeof(CommandHeader) == Number(Size::kCommand));
static_assert(offsetof(CommandHeader, size) / 4 == Number(CommandWord::kSize));
static_assert(offsetof(CommandHeader, op) / 4 == Number(CommandWord::kOp));
static_assert(offsetof(CommandHeader, id) / 8 == Number(CommandFloat::kId));
static_assert(offsetof(CommandHeader, duration) / 8 == Number(CommandFloat::kDuration));
static_assert(offsetof(CommandHeader, sequence) / 8 == Number(CommandFloat::kSequence));
static_assert(offsetof(CommandHeader, limit) / 4 == Number(CommandWord::kLimit));
static_assert(offsetof(CommandHeader, lease) / 4 == Number(CommandWord::kLease));
static_assert(offsetof(CommandHeader, call) / 4 == Number(CommandWord::kCall));
static_assert(offsetof(CommandHeader, consumer) / 4 == Number(CommandWord::kConsumer));
static_assert(offsetof(CommandHeader, subject_length) / 4 == Number(CommandWord::kSubjectLength));
static_assert(offsetof(CommandHeader, reply_length) / 4 == Number(CommandWord::kReplyLength));
static_assert(offsetof(CommandHeader, header_length) / 4 == Number(CommandWord::kHeaderLength));
static_assert(offsetof(CommandHeader, body_length) / 4 == Number(CommandWord::kBodyLength));

// A view of one command, valid while its bytes are. A NUL follows `subject` and `reply`.
struct Command : CommandHeader {
  // cnats adds lengths up as ints. A server takes 64 MiB at most, unless its limits are raised.
  static constexpr uint32_t kMaxSize = (1U << 30U) + (1U << 20U);

  std::string_view bytes;
  std::string_view subject;
  std::string_view reply;
  std::string_view headers;
  std::string_view body;

  bool is_ack() const { return op >= Op::kAck; }

  // The command at the start of `bytes`, unless it does not fit within them.
  static std::optional<Command> Parse(std::string_view bytes) {
    Command command{};
    if (bytes.size() < sizeof(CommandHeader)) return std::nullopt;
    std::memcpy(static_cast<CommandHeader*>(&command), bytes.data(), sizeof(CommandHeader));
    const uint64_t needed = uint64_t{sizeof(CommandHeader)} + command.subject_length + command.reply_length +
                            command.header_length + command.body_length + 2;
    if (needed > command.size || command.size > bytes.size() || command.size > kMaxSize) return std::nullopt;

    command.bytes = bytes.substr(0, command.size);
    command.subject = {bytes.data() + sizeof(CommandHeader), command.subject_length};
    command.reply = {command.subject.data() + command.subject_length + 1, command.reply_length};
    command.headers = {command.reply.data() + command.reply_length + 1, command.header_length};
    command.body = {command.headers.data() + command.header_length, command.body_length};
    if (command.reply.data()[-1] != '\0' || command.headers.data()[-1] != '\0') return std::nullopt;
    return command;
  }
};

// A sid, sequence or count that JS sent as a float. Anything out of range is zero.
inline int64_t ToInteger(double value) {
  return value > 0 && value < 9.2e18 ? static_cast<int64_t>(value) : 0;
}

}  // namespace nats_native
