#include "cnats/glue.h"

#include <cstdint>

namespace nats_native {

// As with a socket, only the handshake waits until some bytes have moved.
template <typename Move>
natsStatus Session::Glue::UseRelay(int* count, Move move) {
  for (;;) {
    const std::optional<size_t> moved = move();
    if (!moved) return NATS_CONNECTION_CLOSED;
    *count = static_cast<int>(*moved);
    if (*count > 0 || handshake == nullptr || polling) return NATS_OK;
    if (!handshake->AwaitRelay()) return NATS_CONNECTION_CLOSED;
  }
}

natsStatus Session::Glue::Install(natsOptions* options) {
  hooks.closure = this;

  hooks.wait = [](void* closure, natsSock socket, int mode, int timeout) {
    return Enter(closure, [&](Glue& glue) { return glue.Await(socket, mode, timeout); });
  };
  hooks.greet = [](void* closure, natsConnection* connection) {
    return Enter(closure, [&](Glue& glue) { return glue.Greet(connection); });
  };
  hooks.connect = [](void* closure, natsConnection* connection) {
    return Enter(closure, [&](Glue& glue) { return glue.Introduce(connection); });
  };
  hooks.info = [](void* closure, natsConnection* connection, const char* json, int length) {
    Enter(closure, [&](Glue& glue) {
      glue.Learn(connection, View(json, length));
      return NATS_OK;
    });
  };
  hooks.error = [](void* closure, const char* text, int length) {
    Enter(closure, [&](Glue& glue) {
      glue.listener.OnEvent(Record::Event(Kind::kServerError).WithText(View(text, length)));
      return NATS_OK;
    });
  };
  hooks.pong = [](void* closure) {
    Enter(closure, [](Glue& glue) {
      glue.listener.OnPong();
      return NATS_OK;
    });
  };
  hooks.message = [](void* closure, natsConnection* connection, const char* content) {
    const natsMsgArg& parsed = connection->ps->ma;
    if (parsed.sid >= kFirstOwnSid) return false;
    Enter(closure, [&](Glue& glue) {
      glue.Deliver(parsed, content, nullptr);
      return NATS_OK;
    });
    return true;
  };
  if (relay != nullptr) {
    hooks.read = [](void* closure, char* buffer, size_t capacity, int* count) {
      return Enter(closure, [&](Glue& glue) {
        return glue.UseRelay(count, [&] { return glue.relay->Read(buffer, capacity); });
      });
    };
    hooks.write = [](void* closure, const char* bytes, int length, int* count) {
      return Enter(closure, [&](Glue& glue) {
        return glue.UseRelay(count, [&] { return glue.relay->Write(View(bytes, length)); });
      });
    };
  }
  options->hooks = &hooks;

  // The engine always reads, and writes whenever there is something to write. It needs telling only when a
  // helper thread has filled the buffer.
  const auto attach = [](void** data, void* loop, natsConnection* /*connection*/, natsSock /*socket*/) {
    *data = loop;
    return NATS_OK;
  };
  const auto read = [](void* /*data*/, bool /*add*/) { return NATS_OK; };
  const auto write = [](void* data, bool add) {
    const Glue& glue = *static_cast<Glue*>(data);
    if (add && !drives) glue.poller.Wake();
    return NATS_OK;
  };
  const auto detach = [](void* /*data*/) { return NATS_OK; };
  return natsOptions_SetEventLoop(options, this, attach, read, write, detach);
}

natsStatus Session::Glue::Await(natsSock socket, int mode, int timeout) {
  if (handshake == nullptr) return NATS_ILLEGAL_STATE;
  const bool reading = mode == WAIT_FOR_READ;
  const Time until = timeout < 0 ? kNever : Clock::now() + Millis(timeout);
  const natsStatus status = handshake->AwaitSocket(socket, {reading, !reading}, until);
  if (status != NATS_OK || mode != WAIT_FOR_CONNECT) return status;
  const int error = SocketError(socket);  // cnats would call any of these a timeout.
  return error == 0 ? NATS_OK : nats_setError(NATS_NO_SERVER, "connect error: %d", error);
}

void Session::Glue::Learn(natsConnection* connection, std::string_view info) {
  AdoptLimits(connection, info);
  listener.OnEvent(Record::Event(Kind::kInfo).WithText(info));
}

// JS judges an INFO. cnats needs only the limit, for publishes that were held for an earlier server.
void Session::Glue::AdoptLimits(natsConnection* connection, std::string_view info) {
  nats_JSON* parsed = nullptr;
  nats_JSONField* limit = nullptr;
  natsStatus status = nats_JSONParse(&parsed, std::string(info).c_str(), -1);
  const Owned<nats_JSON, nats_JSONDestroy> json(parsed);
  IFOK(status, nats_JSONGetField(parsed, "max_payload", TYPE_INT, &limit));
  connection->info.headers = true;
  connection->info.maxPayload = INT64_MAX;
  if (limit != nullptr) nats_JSONGetLong(parsed, "max_payload", &connection->info.maxPayload);
  if (status != NATS_OK) nats_clearLastError();
}

natsStatus Session::Glue::Adopt(natsConnection* connection) {
  connection->ssid = kFirstOwnSid;
  natsSock_ClearDeadline(&connection->sockCtx);

  jsCtx* context = nullptr;
  const natsStatus status = natsConnection_JetStream(&context, connection, nullptr);
  jetstream.reset(context);
  anchor.conn = connection;
  anchor.jsi = &anchor_details;
  anchor_details.js = context;
  return status == NATS_OK ? natsParser_Create(&connection->ps) : status;
}

}  // namespace nats_native
