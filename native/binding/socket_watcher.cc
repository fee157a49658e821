#include "binding/socket_watcher.h"

#ifdef _WIN32

namespace nats_native {

// libuv's polling on Windows takes a request for each event, and a socket cannot simply be duplicated.
bool SocketWatcher::IsAvailable() { return false; }
bool SocketWatcher::Start(napi_env /*env*/, Socket /*socket*/) { return false; }
void SocketWatcher::Stop() {}

}  // namespace nats_native

#else

#include <unistd.h>
#include <uv.h>

#include <new>
#include <utility>

#include "host/host.h"

namespace nats_native {

namespace {

template <typename Function>
Function* Find(const char* name) {
  return reinterpret_cast<Function*>(FindHostFunction(name));
}

struct Libuv {
  decltype(uv_poll_init)* poll_init = Find<decltype(uv_poll_init)>("uv_poll_init");
  decltype(uv_poll_start)* poll_start = Find<decltype(uv_poll_start)>("uv_poll_start");
  decltype(uv_unref)* unref = Find<decltype(uv_unref)>("uv_unref");
  decltype(uv_close)* close = Find<decltype(uv_close)>("uv_close");
  decltype(uv_handle_size)* handle_size = Find<decltype(uv_handle_size)>("uv_handle_size");
  decltype(napi_get_uv_event_loop)* loop_of =
      Find<decltype(napi_get_uv_event_loop)>("napi_get_uv_event_loop");
};

const Libuv& Uv() {
  static const Libuv functions;
  return functions;
}

}  // namespace

struct SocketWatcher::Handle {
  uv_poll_t poll;  // First, so that its address is the handle's.
  Socket socket;
};

bool SocketWatcher::IsAvailable() {
  const Libuv& uv = Uv();
  return uv.poll_init != nullptr && uv.poll_start != nullptr && uv.unref != nullptr && uv.close != nullptr &&
         uv.loop_of != nullptr && uv.handle_size != nullptr && uv.handle_size(UV_POLL) <= sizeof(uv_poll_t);
}

bool SocketWatcher::Start(napi_env env, Socket socket) {
  Stop();
  const Libuv& uv = Uv();
  uv_loop_t* loop = nullptr;
  auto* handle = new (std::nothrow) Handle{{}, socket};
  if (handle == nullptr || uv.loop_of(env, &loop) != napi_ok ||
      uv.poll_init(loop, &handle->poll, socket) != 0) {
    delete handle;
    close(socket);
    return false;
  }
  handle_ = handle;
  handle->poll.data = this;
  uv.unref(reinterpret_cast<uv_handle_t*>(&handle->poll));
  const auto on_event = [](uv_poll_t* poll, int status, int /*events*/) {
    static_cast<SocketWatcher*>(poll->data)->on_input_(status == 0);
  };
  if (uv.poll_start(&handle->poll, UV_READABLE, on_event) != 0) Stop();
  return active();
}

void SocketWatcher::Stop() {
  Handle* const handle = std::exchange(handle_, nullptr);
  if (handle == nullptr) return;
  const Socket socket = handle->socket;
  Uv().close(reinterpret_cast<uv_handle_t*>(&handle->poll),
             [](uv_handle_t* closed) { delete reinterpret_cast<Handle*>(closed); });
  close(socket);
}

}  // namespace nats_native

#endif
