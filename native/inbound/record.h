#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "layout.h"
#include "util/block.h"

namespace nats_native {

struct RecordHeader {
  uint32_t size;
  Kind kind;
  double id;
  uint32_t reply_length;
  uint32_t subject_length;
  uint32_t header_length;
  uint32_t data_length;
  double subject_key;
  // A delivery's stream sequence, delivery sequence, delivery count and pending count; or an event's numbers.
  double numbers[4];
  uint32_t time_low;
  uint32_t time_high;
  uint32_t lease;
  uint32_t domain_length;
  uint32_t stream_length;
  uint32_t consumer_length;
};

static_assert(sizeof(RecordHeader) == Number(Size::kRecord));
static_assert(offsetof(RecordHeader, size) / 4 == Number(RecordWord::kSize));
static_assert(offsetof(RecordHeader, kind) / 4 == Number(RecordWord::kKind));
static_assert(offsetof(RecordHeader, id) / 8 == Number(RecordFloat::kId));
static_assert(offsetof(RecordHeader, reply_length) / 4 == Number(RecordWord::kReplyLength));
static_assert(offsetof(RecordHeader, subject_length) / 4 == Number(RecordWord::kSubjectLength));
static_assert(offsetof(RecordHeader, header_length) / 4 == Number(RecordWord::kHeaderLength));
static_assert(offsetof(RecordHeader, data_length) / 4 == Number(RecordWord::kDataLength));
static_assert(offsetof(RecordHeader, subject_key) / 8 == Number(RecordFloat::kSubjectKey));
static_assert(offsetof(RecordHeader, numbers) / 8 == Number(RecordFloat::kStreamSequence));
static_assert(offsetof(RecordHeader, numbers) / 8 + 1 == Number(RecordFloat::kDeliverySequence));
static_assert(offsetof(RecordHeader, numbers) / 8 + 2 == Number(RecordFloat::kDeliveryCount));
static_assert(offsetof(RecordHeader, numbers) / 8 + 3 == Number(RecordFloat::kPending));
static_assert(offsetof(RecordHeader, numbers) / 8 == Number(EventFloat::kFirst));
static_assert(offsetof(RecordHeader, time_low) / 4 == Number(RecordWord::kTimeLow));
static_assert(offsetof(RecordHeader, time_high) / 4 == Number(RecordWord::kTimeHigh));
static_assert(offsetof(RecordHeader, lease) / 4 == Number(RecordWord::kLease));
static_assert(offsetof(RecordHeader, domain_length) / 4 == Number(RecordWord::kDomainLength));
static_assert(offsetof(RecordHeader, stream_length) / 4 == Number(RecordWord::kStreamLength));
static_assert(offsetof(RecordHeader, consumer_length) / 4 == Number(RecordWord::kConsumerLength));

// A message or an event on its way to the inbound queue. It borrows its bytes.
struct Record {
  Kind kind = Kind::kMessage;
  double id = 0;
  double numbers[4] = {};
  double subject_key = 0;
  int64_t time = 0;
  uint32_t lease = 0;
  std::string_view reply;
  std::string_view subject;
  std::string_view headers;
  std::string_view data;
  std::string_view domain;
  std::string_view stream;
  std::string_view consumer;
  // If set, `headers` and `data` are in this block already, at ContentOffset() and with MaxTrailer() to
  // spare. The queue takes it.
  Block* block = nullptr;

  static size_t ContentOffset(std::string_view reply, std::string_view subject) {
    return sizeof(RecordHeader) + reply.size() + 2 + subject.size();
  }
  // What follows the data: three names, which are parts of the reply subject, and padding.
  static size_t MaxTrailer(std::string_view reply) { return reply.size() + 7; }

  static Record Event(Kind kind, double id = 0, double first = 0, double second = 0, double third = 0) {
    Record record;
    record.kind = kind;
    record.id = id;
    record.numbers[0] = first;
    record.numbers[1] = second;
    record.numbers[2] = third;
    return record;
  }
  Record& WithText(std::string_view text) {
    subject = text;
    return *this;
  }
  Record& WithData(std::string_view bytes) {
    data = bytes;
    return *this;
  }
};

}  // namespace nats_native
