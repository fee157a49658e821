#pragma once

#include <functional>

#include "binding/node_addon.h"
#include "io/poller.h"

namespace nats_native {

// Has the JS thread's event loop watch a socket for input. It does not keep the loop alive. JS thread only.
//
// libuv is looked up at run time, so that the addon also loads in a host without it.
class SocketWatcher {
 public:
  static bool IsAvailable();

  // `on_input` is called with false if the socket has failed. It may stop the watcher.
  explicit SocketWatcher(std::function<void(bool ok)> on_input) : on_input_(std::move(on_input)) {}
  ~SocketWatcher() { Stop(); }
  SocketWatcher(const SocketWatcher&) = delete;
  SocketWatcher& operator=(const SocketWatcher&) = delete;

  // Takes over `socket`, and closes it on failure or at Stop(). It must be a descriptor of its own, since
  // libuv aborts if one that it watches is closed.
  bool Start(napi_env env, Socket socket);
  void Stop();

  bool active() const { return handle_ != nullptr; }

 private:
  struct Handle;

  const std::function<void(bool ok)> on_input_;
  Handle* handle_ = nullptr;  // The event loop frees it, some time after Stop().
};

}  // namespace nats_native
