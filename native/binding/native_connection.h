#pragma once

#include <memory>
#include <optional>

#include "binding/exit_guard.h"
#include "binding/node_addon.h"
#include "binding/socket_watcher.h"
#include "io/engine.h"

namespace nats_native {

// An engine as JS sees it; lib/binding/addon.ts describes the methods. JS thread only.
//
// A connection keeps the event loop alive until dispose() or the end of its environment. Either joins the
// engine before it releases the ring's memory and the wake-up function. After that every method does nothing.
class NativeConnection : public Napi::ObjectWrap<NativeConnection> {
 public:
  static Napi::Function Define(Napi::Env env);

  explicit NativeConnection(const Napi::CallbackInfo& info);
  ~NativeConnection() override;

 private:
  static void OnEnvironmentEnd(void* link);
  void Shut(Millis timeout);
  void WatchIfLent();
  void OnInput(bool ok);

  void Dial(const Napi::CallbackInfo& info);
  void Secure(const Napi::CallbackInfo& info);
  void Introduce(const Napi::CallbackInfo& info);
  void HangUp(const Napi::CallbackInfo& info);
  void Close(const Napi::CallbackInfo& info);
  void Dispose(const Napi::CallbackInfo& info);
  void Wake(const Napi::CallbackInfo& info);
  void Spill(const Napi::CallbackInfo& info);
  Napi::Value Feed(const Napi::CallbackInfo& info);
  void EndInput(const Napi::CallbackInfo& info);
  Napi::Value TakeOutput(const Napi::CallbackInfo& info);
  void Mark(const Napi::CallbackInfo& info);
  Napi::Value Take(const Napi::CallbackInfo& info);
  Napi::Value Peek(const Napi::CallbackInfo& info);
  Napi::Value Received(const Napi::CallbackInfo& info);
  Napi::Value AwaitAck(const Napi::CallbackInfo& info);
  Napi::Value Silence(const Napi::CallbackInfo& info);

  napi_ref ring_memory_ = nullptr;
  napi_ref listener_ = nullptr;
  bool inline_io_ = false;
  SocketWatcher watcher_{[this](bool ok) { OnInput(ok); }};
  napi_threadsafe_function wake_js_ = nullptr;
  std::unique_ptr<Engine> engine_;
  std::optional<ExitGuard> exit_guard_;
};

}  // namespace nats_native
