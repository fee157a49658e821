#include "cnats/session.h"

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

// OpenSSL judges a failed call by the thread's error queue, in which Node may have left errors of its own.
void ForgetTlsErrors(const natsConnection* connection) {
  if (connection->sockCtx.ssl != nullptr) ERR_clear_error();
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

Session::Session(Listener& listener, const Poller& poller, Relay* relay)
    : glue_(std::make_unique<Glue>(listener, poller, relay)) {}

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

Outcome Session::Read(bool& more) {
  constexpr int kCapacity = sizeof(glue_->read_buffer);
  int length = 0;
  ForgetTlsErrors(connection_);
  natsStatus status = natsSock_Read(&connection_->sockCtx, glue_->read_buffer, kCapacity, &length);
  // TLS gives one record at a time, so only an empty read shows that the socket has no more.
  // The same goes for the end of a relayed stream, which no poll reports.
  more = connection_->sockCtx.ssl != nullptr || glue_->relay != nullptr ? length > 0 : length == kCapacity;
  if (status != NATS_OK) return OutcomeOf(status);

  status = natsParser_Parse(connection_, glue_->read_buffer, length);
  if (status == NATS_NO_MEMORY || glue_->out_of_memory) return OutOfMemory();
  if (status != NATS_OK) return {status, 0, "the server sent a malformed frame"};
  return {};
}

Outcome Session::Write() {
  if (glue_->out_of_memory) return OutOfMemory();
  const ConnectionLock lock(connection_);
  natsBuffer* buffer = connection_->bw;
  if (buffer->capacity > kIdleCapacity) grown_ = Counted<&LiveCounts::buffer_bytes>(buffer->capacity);
  const auto length = static_cast<size_t>(buffer->len);
  connection_->el.writeAdded = false;
  while (written_ < length) {
    ForgetTlsErrors(connection_);
    int count = 0;
    const natsStatus status = natsSock_Write(&connection_->sockCtx, buffer->data + written_,
                                             static_cast<int>(length - written_), &count);
    if (status != NATS_OK || count == 0) return OutcomeOf(status);
    written_ += static_cast<size_t>(count);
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
  return static_cast<size_t>(connection_->bw->len) - written_;
}

Outcome Session::Publish(const Command& command) {
  natsMsg message{};
  message.subject = command.subject.data();
  message.reply = command.reply.empty() ? nullptr : command.reply.data();
  message.data = command.body.data();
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
