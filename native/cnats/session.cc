#include "cnats/session.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "cnats/glue.h"

namespace nats_native {

namespace {

// What cnats begins with. A buffer may keep twice as much.
constexpr int kInitialCapacity = 32 * 1024;
constexpr int kIdleCapacity = 2 * kInitialCapacity;

// By a new allocation: realloc would leave the buffer's start in the way of the next large one.
void Shrink(natsBuffer* buffer, int kept) {
  if (buffer->capacity <= kIdleCapacity) return;
  auto* data = static_cast<char*>(std::malloc(kInitialCapacity));
  if (data == nullptr) return;
  std::memcpy(data, buffer->data, static_cast<size_t>(kept));
  std::free(std::exchange(buffer->data, data));
  buffer->pos = data + kept;
  buffer->len = kept;
  buffer->capacity = kInitialCapacity;
}

// Writes until the socket is full, and removes from `bytes` what it took.
natsStatus WriteSome(natsConnection* connection, std::string_view& bytes) {
  while (!bytes.empty()) {
    ForgetTlsErrors(connection);
    int count = 0;
    const natsStatus status =
        natsSock_Write(&connection->sockCtx, bytes.data(), static_cast<int>(bytes.size()), &count);
    if (status != NATS_OK || count == 0) return status;
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return NATS_OK;
}

natsStatus Configure(natsOptions* options, const DialSettings& settings) {
  natsStatus status = natsOptions_SetURL(options, settings.url.c_str());
  IFOK(status, natsOptions_SetTimeout(options, settings.timeout.count()));
  IFOK(status, natsOptions_SetAllowReconnect(options, false));
  IFOK(status, natsOptions_SetIgnoreDiscoveredServers(options, true));
  IFOK(status, natsOptions_SetPingInterval(options, 0));  // The engine pings.
  IFOK(status, natsOptions_SetSendAsap(options, true));   // No flusher thread.
  // The default handler prints, and every error reaches JS another way.
  const auto ignore = [](natsConnection*, natsSubscription*, natsStatus, void*) {};
  IFOK(status, natsOptions_SetErrorHandler(options, ignore, nullptr));
  if (!settings.inbox_prefix.empty()) {
    IFOK(status, natsOptions_SetCustomInboxPrefix(options, settings.inbox_prefix.c_str()));
  }
  if (settings.tls_first) {
    IFOK(status, ConfigureTls(options, *settings.tls_first));
    IFOK(status, natsOptions_TLSHandshakeFirst(options));
  }
  return status;
}

}  // namespace

Session::Session(Listener& listener, const Poller& poller, BlockPool& pool, Relay* relay)
    : glue_(std::make_unique<Glue>(listener, poller, pool, relay)) {}

Session::~Session() {
  glue_->jetstream.reset();
  natsConnection_Destroy(connection_);
}

void Session::DriveFromThisThread() { Glue::drives = true; }

Outcome Session::Connect(const DialSettings& settings, Handshake& handshake) {
  natsOptions* created = nullptr;
  natsStatus status = natsOptions_Create(&created);
  const Owned<natsOptions, natsOptions_Destroy> options(created);
  IFOK(status, Configure(options.get(), settings));
  IFOK(status, glue_->Install(options.get()));

  glue_->handshake = &handshake;
  IFOK(status, natsConnection_Connect(&connection_, options.get()));
  glue_->handshake = nullptr;
  if (status == NATS_OK) socket_ = connection_->sockCtx.fd;
  IFOK(status, glue_->Adopt(connection_));
  return OutcomeOf(status);
}

void Session::Close() {
  if (connection_ == nullptr) return;
  // Unlike the public close, this does not wait for a flush. It drops a reference.
  natsConn_retain(connection_);
  natsConn_destroy(connection_, false);
  // cnats's reply thread may hold the last reference until the process is exiting: leave it no OpenSSL work.
  natsOptions_SetSecure(connection_->opts, false);
  if (socket_ == kNoSocket) return;
  EndOutput(socket_);
  natsSock socket = socket_;
  natsConnection_ProcessCloseEvent(&socket);
  socket_ = kNoSocket;
}

Outcome Session::Write() {
  if (glue_->out_of_memory) return OutOfMemory();
  const ConnectionLock lock(connection_);
  natsBuffer* buffer = connection_->bw;
  if (buffer->capacity > kIdleCapacity) grown_ = Counted<&LiveCounts::buffer_bytes>(buffer->capacity);
  connection_->el.writeAdded = false;
  for (;;) {
    const size_t end = frame_ ? frame_->position : static_cast<size_t>(buffer->len);
    std::string_view buffered(buffer->data + written_, end - written_);
    natsStatus status = WriteSome(connection_, buffered);
    written_ = end - buffered.size();
    if (!buffered.empty()) return OutcomeOf(status);
    if (!frame_) break;
    status = WriteSome(connection_, frame_->unwritten);
    if (!frame_->unwritten.empty()) return OutcomeOf(status);
    frame_.reset();
  }
  natsBuf_Reset(buffer);
  written_ = 0;
  return {};
}

void Session::Trim() {
  if (!grown_) return;
  const ConnectionLock lock(connection_);
  if (connection_->bw->len > 0) return;
  Shrink(connection_->bw, 0);
  Shrink(connection_->scratch, _HPUB_P_LEN_);  // Control lines and headers are built behind this prefix.
  grown_.reset();
}

size_t Session::unwritten() const {
  const ConnectionLock lock(connection_);
  return static_cast<size_t>(connection_->bw->len) - written_ + (frame_ ? frame_->unwritten.size() : 0);
}

Outcome Session::Publish(const Command& command, std::optional<Block>& block) {
  if (!block || frame_) return Buffer(command, command.body.data());
  const ConnectionLock lock(connection_);
  natsBuffer* buffer = connection_->bw;
  const int position = buffer->len;
  if (Outcome outcome = Buffer(command, nullptr); !outcome.ok()) return outcome;

  // cnats has written the frame without its payload. Its two parts move to either side of the payload: the
  // first over the command's own head, which has the same texts and a longer fixed part.
  static_assert(sizeof(CommandHeader) >= sizeof("HPUB   2147483647 2147483647\r\n"));
  const std::string_view head = View(buffer->data + position, buffer->len - position - _CRLF_LEN_);
  char* const start = block->data() + (command.body.data() - block->data()) - head.size();
  char* const payload = std::copy(head.begin(), head.end(), start);
  const char* const end = std::copy_n(_CRLF_, _CRLF_LEN_, payload + command.body.size());
  natsBuf_MoveTo(buffer, position);
  frame_.emplace(
      Frame{std::move(*block), {start, static_cast<size_t>(end - start)}, static_cast<size_t>(position)});
  return {};
}

Outcome Session::Buffer(const Command& command, const char* payload) {
  natsMsg message{};
  message.subject = command.subject.data();
  message.reply = command.reply.empty() ? nullptr : command.reply.data();
  message.data = payload;
  message.dataLen = static_cast<int>(command.body.size());
  if (!command.headers.empty()) {
    // Headers not yet "lifted" into cnats's table go out as they are.
    message.hdr = const_cast<char*>(command.headers.data());
    message.hdrLen = static_cast<int>(command.headers.size());
    natsMsg_setNeedsLift(&message);
  }
  const natsStatus status = natsConnection_PublishMsg(connection_, &message);
  if (status == NATS_NO_MEMORY) glue_->out_of_memory = true;  // Half a frame may be in the buffer.
  return OutcomeOf(status);
}

Outcome Session::Acknowledge(Op op, const char* subject, int64_t delay) {
  natsMsg message = glue_->MessageFor(subject);
  switch (op) {
    case Op::kNak:
      return OutcomeOf(delay > 0 ? natsMsg_NakWithDelay(&message, delay, nullptr)
                                 : natsMsg_Nak(&message, nullptr));
    case Op::kWorking:
      return OutcomeOf(natsMsg_InProgress(&message, nullptr));
    case Op::kTerm:
      return OutcomeOf(natsMsg_Term(&message, nullptr));
    default:
      return OutcomeOf(natsMsg_Ack(&message, nullptr));
  }
}

void Session::Subscribe(int64_t sid, const char* subject, const char* queue) {
  const ConnectionLock lock(connection_);
  natsConn_sendSubProto(connection_, subject, queue, sid);
}

void Session::SubscribeBetweenPings(int64_t sid, const char* subject, const char* queue) {
  const ConnectionLock lock(connection_);  // So that no helper's line comes between them.
  Ping();
  Subscribe(sid, subject, queue);
  Ping();
}

void Session::Unsubscribe(int64_t sid, int max) {
  const ConnectionLock lock(connection_);
  natsConn_sendUnsubProto(connection_, sid, max);
}

void Session::Ping() {
  const ConnectionLock lock(connection_);
  natsConn_bufferWrite(connection_, _PING_PROTO_, _PING_PROTO_LEN_);
}

void Session::Pong() { natsConn_processPing(connection_); }

Outcome Session::AckSync(const std::string& subject, Millis timeout) {
  natsMsg message = glue_->MessageFor(subject.c_str());
  jsOptions options{};
  options.Wait = timeout.count();
  // No error code is asked for: cnats would report any missing responder as JetStream being disabled.
  return OutcomeOf(natsMsg_AckSync(&message, &options, nullptr));
}

Outcome Session::Request(const std::string& subject, Millis timeout) {
  natsMsg* received = nullptr;
  Outcome outcome =
      OutcomeOf(natsConnection_Request(&received, connection_, subject.c_str(), nullptr, 0, timeout.count()));
  if (!outcome.ok()) return outcome;
  const Owned<natsMsg, natsMsg_free> reply(received);
  outcome.text.assign(reply->data, static_cast<size_t>(reply->dataLen));
  return outcome;
}

Outcome Session::GetMessage(const StoredQuery& query, Millis timeout,
                            const std::function<void(Record&)>& found) {
  jsOptions options{};
  options.Prefix = query.prefix.c_str();
  options.Wait = timeout.count();
  jsCtx* context = glue_->jetstream.get();
  natsMsg* stored = nullptr;
  jsErrCode code{};
  Outcome outcome = OutcomeOf(
      query.sequence > 0
          ? js_GetMsg(&stored, context, query.stream.c_str(), query.sequence, &options, &code)
          : js_GetLastMsg(&stored, context, query.stream.c_str(), query.subject.c_str(), &options, &code));
  outcome.detail = static_cast<int>(code);
  const Owned<natsMsg, natsMsg_free> message(stored);
  if (!outcome.ok()) return outcome;
  if (!message) return {NATS_PROTOCOL_ERROR, 0, "the stored message has no subject"};

  Record record;
  record.numbers[2] = static_cast<double>(natsMsg_GetSequence(message.get()));
  record.time = natsMsg_GetTime(message.get());
  record.subject = message->subject;
  record.headers = {message->hdr, static_cast<size_t>(message->hdrLen)};
  record.data = {message->data, static_cast<size_t>(message->dataLen)};
  found(record);
  return outcome;
}

}  // namespace nats_native
