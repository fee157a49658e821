#include "binding/exit_guard.h"
#include "binding/native_connection.h"
#include "binding/node_addon.h"
#include "host/host.h"
#include "util/live.h"

#define NATS_QUOTE(text) #text
#define NATS_TEXT_OF(macro) NATS_QUOTE(macro)

namespace nats_native {

namespace {

Napi::Value LiveObjects(const Napi::CallbackInfo& info) {
  Napi::Object counts = Napi::Object::New(info.Env());
  counts.Set("connections", static_cast<double>(live.engines.load()));
  counts.Set("sockets", static_cast<double>(live.sessions.load()));
  counts.Set("threads", static_cast<double>(live.threads.load()));
  counts.Set("subscriptions", static_cast<double>(live.subscriptions.load()));
  counts.Set("keepAlives", static_cast<double>(live.leases.load()));
  counts.Set("bufferBytes", static_cast<double>(live.buffer_bytes.load()));
  return counts;
}

void StopAll(const Napi::CallbackInfo& /*info*/) { ExitGuard::StopAll(); }

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  KeepAddonLoaded();
  exports.Set("version", NATS_TEXT_OF(NATS_NATIVE_VERSION));
  exports.Set("hasNativeTls", HasOpenSsl());
  exports.Set("NativeConnection", NativeConnection::Define(env));
  exports.Set("liveObjects", Napi::Function::New<LiveObjects>(env));
  exports.Set("stopAll", Napi::Function::New<StopAll>(env));
  return exports;
}

}  // namespace

NODE_API_MODULE(nats_native, Init)

}  // namespace nats_native
