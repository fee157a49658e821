// From the socket to the listener: the parser, and the way around it for large payloads.
#include <algorithm>
#include <cstring>
#include <utility>

#include "cnats/glue.h"

namespace nats_native {

namespace {

// A payload of this size that a read has split is read on into the block that carries it to JS. The parser
// would gather it in a buffer of its own.
constexpr int kLargePayload = 32 * 1024;

// Read beyond such a payload: enough for the next message's line, so that each takes one read.
constexpr size_t kReadBeyond = 1024;

using nats_native::View;

std::string_view View(const natsBuffer* buffer) {
  return buffer == nullptr ? std::string_view() : View(buffer->data, buffer->len);
}

std::string_view View(const char* text) { return text == nullptr ? std::string_view() : text; }

}  // namespace

Outcome Session::Read(bool& more) {
  Glue& glue = *glue_;
  // What the handshake has read beyond its last line comes first.
  more = !glue.unparsed.empty();
  if (!more) {
    if (const natsStatus status = glue.Receive(connection_, more); status != NATS_OK)
      return OutcomeOf(status);
  }
  const std::string_view bytes = std::exchange(glue.unparsed, {});
  natsStatus status = NATS_OK;
  if (!bytes.empty()) {
    status = natsParser_Parse(connection_, const_cast<char*>(bytes.data()), static_cast<int>(bytes.size()));
    if (status == NATS_OK) glue.BeginLargePayload(*connection_->ps);
  }
  if (status == NATS_NO_MEMORY || glue.out_of_memory) return OutOfMemory();
  if (status != NATS_OK) return {status, 0, "the server sent a malformed frame"};
  return {};
}

natsStatus Session::Glue::Receive(natsConnection* connection, bool& more) {
  char* const target = large ? large->block.data() + large->block.size() : read_buffer;
  const size_t capacity = large ? large->missing + kReadBeyond : sizeof(read_buffer);
  int count = 0;
  ForgetTlsErrors(connection);
  const natsStatus status = natsSock_Read(&connection->sockCtx, target, capacity, &count);
  if (status != NATS_OK) return status;
  auto length = static_cast<size_t>(count);
  // TLS gives one record at a time, so only an empty read shows that the socket has no more.
  // The same goes for the end of a relayed stream, which no poll reports.
  more = connection->sockCtx.ssl != nullptr || relay != nullptr ? length > 0 : length == capacity;

  if (large) {
    const size_t payload = std::min(length, large->missing);
    large->block.Extend(payload);
    large->missing -= payload;
    length -= payload;
    std::memcpy(read_buffer, target + payload, length);
    if (large->missing == 0) FinishLargePayload(*connection->ps);
  }
  unparsed = {read_buffer, length};
  return NATS_OK;
}

// The parser keeps the message's arguments, and is given nothing more until the payload is complete.
void Session::Glue::BeginLargePayload(natsParser& parser) {
  const natsMsgArg& parsed = parser.ma;
  if (parser.state != MSG_PAYLOAD || parsed.size < kLargePayload || parsed.sid >= kFirstOwnSid) return;
  const std::string_view reply = View(parsed.reply);
  const std::string_view begun = View(parser.msgBuf);
  const auto size = static_cast<size_t>(parsed.size);
  const size_t offset = Record::ContentOffset(reply, View(parsed.subject));
  Block block(pool, offset + size + std::max(Record::MaxTrailer(reply), kReadBeyond));
  std::memcpy(block.Extend(offset + begun.size()) + offset, begun.data(), begun.size());
  large.emplace(LargePayload{std::move(block), size - begun.size()});
  natsBuf_Destroy(std::exchange(parser.msgBuf, nullptr));
}

void Session::Glue::FinishLargePayload(natsParser& parser) {
  const natsMsgArg& parsed = parser.ma;
  Block block = std::move(large->block);
  large.reset();
  Deliver(parsed, block.data() + block.size() - parsed.size, &block);
  natsBuf_Destroy(std::exchange(parser.argBuf, nullptr));
  parser.state = MSG_END;
}

// `content` is the headers and the payload.
void Session::Glue::Deliver(const natsMsgArg& parsed, const char* content, Block* block) {
  // Once a message is lost, none may follow it on this connection.
  if (out_of_memory) return;
  Record record;
  record.id = static_cast<double>(parsed.sid);
  record.subject = View(parsed.subject);
  record.reply = View(parsed.reply);
  record.headers = View(content, std::max(parsed.hdr, 0));
  record.data = View(content, parsed.size).substr(record.headers.size());
  record.block = block;

  jsMsgMetaData* found = nullptr;
  if (record.reply.substr(0, 8) == "$JS.ACK.") {
    natsMsg message = MessageFor(ack_subject.assign(record.reply).c_str());
    natsMsg_GetMetaData(&found, &message);
  }
  const Owned<jsMsgMetaData, jsMsgMetaData_Destroy> metadata(found);
  if (metadata) {
    record.kind = Kind::kDelivery;
    record.numbers[0] = static_cast<double>(metadata->Sequence.Stream);
    record.numbers[1] = static_cast<double>(metadata->Sequence.Consumer);
    record.numbers[2] = static_cast<double>(metadata->NumDelivered);
    record.numbers[3] = static_cast<double>(metadata->NumPending);
    record.time = metadata->Timestamp;
    record.domain = View(metadata->Domain);
    record.stream = View(metadata->Stream);
    record.consumer = View(metadata->Consumer);
  }
  listener.OnMessage(record);
}

}  // namespace nats_native
