#include "binding/native_connection.h"

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

#include "binding/arguments.h"
#include "cnats/library.h"
#include "util/bursts.h"

namespace nats_native {

namespace {

// The listener is called through plain Node-API, since that also happens in a worker that is being
// terminated, where every call fails. Node would only warn of an exception, and the connection would fall
// silent.
void RaiseIfThrown(napi_env env) {
  bool thrown = false;
  napi_value error = nullptr;
  napi_is_exception_pending(env, &thrown);
  if (thrown && napi_get_and_clear_last_exception(env, &error) == napi_ok) napi_fatal_exception(env, error);
}

void CallListener(napi_env env, napi_value listener, void* /*context*/, void* for_relay) {
  napi_value argument = nullptr;
  if (env == nullptr || napi_get_boolean(env, for_relay != nullptr, &argument) != napi_ok) return;
  if (napi_call_function(env, listener, listener, 1, &argument, nullptr) != napi_ok) RaiseIfThrown(env);
}

// Node-API has no direct way to ask, but refuses every call that could run JS in a worker told to stop.
bool IsEnding(const Napi::Env& env) {
  bool equal = false;
  return napi_strict_equals(env, env.Undefined(), env.Undefined(), &equal) != napi_ok;
}

// Only shared memory cannot be detached or moved while the engine reads it.
char* RingMemory(const Napi::Value& value) {
  const std::string_view bytes = ToBytes(value);
  napi_value buffer = nullptr;
  size_t offset = 0;
  napi_get_typedarray_info(value.Env(), value, nullptr, nullptr, nullptr, &buffer, &offset);
  if (bytes.size() != Ring::kBytes || offset != 0 || Napi::Value(value.Env(), buffer).IsArrayBuffer()) {
    throw Napi::TypeError::New(value.Env(), "the addon expected the ring's SharedArrayBuffer");
  }
  return const_cast<char*>(bytes.data());
}

}  // namespace

Napi::Function NativeConnection::Define(Napi::Env env) {
  return DefineClass(env, "NativeConnection",
                     {
                         InstanceMethod<&NativeConnection::Dial>("dial"),
                         InstanceMethod<&NativeConnection::Secure>("secure"),
                         InstanceMethod<&NativeConnection::Introduce>("introduce"),
                         InstanceMethod<&NativeConnection::HangUp>("hangUp"),
                         InstanceMethod<&NativeConnection::Close>("close"),
                         InstanceMethod<&NativeConnection::Dispose>("dispose"),
                         InstanceMethod<&NativeConnection::Wake>("wake"),
                         InstanceMethod<&NativeConnection::Spill>("spill"),
                         InstanceMethod<&NativeConnection::Feed>("feed"),
                         InstanceMethod<&NativeConnection::EndInput>("endInput"),
                         InstanceMethod<&NativeConnection::TakeOutput>("takeOutput"),
                         InstanceMethod<&NativeConnection::Mark>("mark"),
                         InstanceMethod<&NativeConnection::Take>("take"),
                         InstanceMethod<&NativeConnection::Peek>("peek"),
                         InstanceMethod<&NativeConnection::Received>("received"),
                         InstanceMethod<&NativeConnection::AwaitAck>("awaitAck"),
                         InstanceMethod<&NativeConnection::Silence>("silence"),
                     });
}

NativeConnection::NativeConnection(const Napi::CallbackInfo& info)
    : Napi::ObjectWrap<NativeConnection>(info) {
  const Napi::Env env = info.Env();
  EngineSettings settings = ToEngineSettings(info[0]);
  inline_io_ = settings.inline_io = settings.inline_io && SocketWatcher::IsAvailable();
  char* const memory = RingMemory(info[1]);
  if (!info[2].IsFunction()) throw Napi::TypeError::New(env, "the addon expected a function");
  if (const Outcome opened = OpenLibrary(); !opened.ok()) throw Napi::Error::New(env, opened.text);

  NAPI_THROW_IF_FAILED_VOID(
      env, napi_create_threadsafe_function(env, info[2], nullptr, Napi::String::New(env, "nats-native"), 0, 1,
                                           nullptr, nullptr, nullptr, CallListener, &wake_js_));
  try {
    engine_ = std::make_unique<Engine>(settings, memory, [wake_js = wake_js_](Engine::Wake reason) {
      void* const for_relay = reason == Engine::Wake::kRelay ? wake_js : nullptr;  // Only ever compared.
      napi_call_threadsafe_function(wake_js, for_relay, napi_tsfn_nonblocking);
    });
  } catch (const std::system_error& error) {
    napi_release_threadsafe_function(wake_js_, napi_tsfn_abort);
    // In the words of cnats, from which JS reads the errno.
    throw Napi::Error::New(env, "open error: " + std::to_string(error.code().value()));
  }
  napi_create_reference(env, info[1], 1, &ring_memory_);
  napi_create_reference(env, info[2], 1, &listener_);
  exit_guard_.emplace(*engine_, env);
  // Hooks run in reverse, so this one comes before that which destroys the wake-up function.
  napi_add_env_cleanup_hook(env, OnEnvironmentEnd, this);
}

NativeConnection::~NativeConnection() { Shut(Millis(0)); }

void NativeConnection::OnEnvironmentEnd(void* link) {
  // All at once, or each connection to a stalled server would add its own wait.
  ExitGuard::StopThoseOf(static_cast<NativeConnection*>(link)->Env());
  static_cast<NativeConnection*>(link)->Shut(kExitTimeout);
}

void NativeConnection::Shut(Millis timeout) {
  if (!engine_) return;
  watcher_.Stop();
  engine_->StopWithoutJs(timeout);
  engine_->Join();
  exit_guard_.reset();
  engine_.reset();
  napi_release_threadsafe_function(wake_js_, napi_tsfn_abort);
  napi_remove_env_cleanup_hook(Env(), OnEnvironmentEnd, this);
  napi_delete_reference(Env(), ring_memory_);
  napi_delete_reference(Env(), listener_);
}

// JS has caught up, which is when it may begin to read the socket itself.
void NativeConnection::WatchIfLent() {
  if (!inline_io_ || !engine_ || engine_->lent()) return;
  watcher_.Stop();
  const Socket socket = engine_->Borrow();
  if (socket != kNoSocket && !watcher_.Start(Env(), socket)) engine_->GiveBack();
}

void NativeConnection::OnInput(bool ok) {
  if (!ok) engine_->GiveBack();
  const bool delivers = engine_->lent() && engine_->ReadInline();
  if (!engine_->lent()) watcher_.Stop();
  napi_env env = Env();
  napi_handle_scope scope = nullptr;
  if (!delivers || napi_open_handle_scope(env, &scope) != napi_ok) return;
  // The handle keeps this object alive, should the listener dispose of it and let it go.
  napi_value self = nullptr;
  napi_value listener = nullptr;
  napi_get_reference_value(env, *this, &self);
  napi_get_reference_value(env, listener_, &listener);
  // Unlike a plain call, this also runs the promises that the listener has resolved.
  if (napi_make_callback(env, nullptr, listener, listener, 0, nullptr, nullptr) != napi_ok)
    RaiseIfThrown(env);
  if (engine_) engine_->FinishDelivery();
  napi_close_handle_scope(env, scope);
}

void NativeConnection::Dial(const Napi::CallbackInfo& info) {
  DialSettings settings = ToDialSettings(info[0]);
  if (!engine_) return;
  if (settings.relayed) engine_->relay.Open();
  engine_->mailbox.Send([&](Orders& orders) {
    // Whatever was meant for the last connection ends with it.
    orders = {std::move(settings), std::nullopt, std::nullopt, kNever, orders.close_by};
  });
}

void NativeConnection::Secure(const Napi::CallbackInfo& info) {
  std::optional<TlsSettings> settings = ToTlsSettings(info[0]);
  if (engine_) engine_->mailbox.Send([&](Orders& orders) { orders.upgrade.emplace(std::move(settings)); });
}

void NativeConnection::Introduce(const Napi::CallbackInfo& info) {
  std::string line = ToString(info[0]);
  if (engine_) engine_->mailbox.Send([&](Orders& orders) { orders.connect_line = std::move(line); });
}

void NativeConnection::HangUp(const Napi::CallbackInfo& info) {
  const Time deadline = Clock::now() + ToMillis(ToNumber(info[0]));
  if (!engine_) return;
  engine_->mailbox.Send([&](Orders& orders) { orders.hang_up_by = std::min(orders.hang_up_by, deadline); });
}

void NativeConnection::Close(const Napi::CallbackInfo& info) {
  const Millis timeout = ToMillis(ToNumber(info[0]));
  if (engine_) engine_->Stop(timeout);
}

void NativeConnection::Dispose(const Napi::CallbackInfo& /*info*/) { Shut(Millis(0)); }

void NativeConnection::Wake(const Napi::CallbackInfo& info) {
  if (engine_) engine_->OnDoorbell(info[0].ToBoolean());
}

void NativeConnection::Spill(const Napi::CallbackInfo& info) {
  const std::string_view head = ToBytes(info[0]);
  const std::string_view body = ToBytes(info[1]);
  if (engine_) engine_->ring.Spill(head, body);
}

Napi::Value NativeConnection::Feed(const Napi::CallbackInfo& info) {
  const std::string_view bytes = ToBytes(info[0]);
  const Engine::Fed fed = engine_ ? engine_->Feed(bytes) : Engine::Fed();
  return Napi::Number::New(info.Env(), (fed.delivers ? Number(Fed::kDelivers) : 0) |
                                           (fed.full ? Number(Fed::kFull) : 0) |
                                           (fed.overrun ? Number(Fed::kOverrun) : 0));
}

void NativeConnection::EndInput(const Napi::CallbackInfo& /*info*/) {
  if (engine_) engine_->relay.End();
}

Napi::Value NativeConnection::TakeOutput(const Napi::CallbackInfo& info) {
  if (!engine_) return info.Env().Undefined();
  const std::deque<Block> blocks = engine_->TakeOutput(info[0].ToBoolean(), info[1].ToBoolean());
  size_t size = 0;
  for (const Block& block : blocks) size += block.size();
  if (size == 0) return info.Env().Undefined();
  const auto output = Napi::Buffer<char>::New(info.Env(), size);
  char* out = output.Data();
  for (const Block& block : blocks) out = std::copy_n(block.data(), block.size(), out);
  return {info.Env(), output};
}

void NativeConnection::Mark(const Napi::CallbackInfo& /*info*/) {
  if (engine_ && !engine_->relay.DeferMarker()) engine_->inbound.Post(Record::Event(Kind::kMarker));
}

// A copy, so that a batch is plain JS memory with no finalizer. An external buffer would spare the copy, but
// Node 24 aborts at exit if one has been marked as untransferable.
Napi::Value NativeConnection::Take(const Napi::CallbackInfo& info) {
  const std::string_view shared = ToBytes(info[0]);
  const auto at = static_cast<size_t>(ToInteger(ToNumber(info[1])));
  const std::string_view batch = engine_ ? engine_->inbound.Take() : std::string_view();
  if (batch.empty()) {
    if (engine_ && bursts.IsDue()) engine_->poller.Wake();
    WatchIfLent();
    return Napi::Number::New(info.Env(), 0);
  }
  if (at > shared.size() || batch.size() > shared.size() - at) {
    return {info.Env(), Napi::Buffer<char>::Copy(info.Env(), batch.data(), batch.size())};
  }
  std::memcpy(const_cast<char*>(shared.data()) + at, batch.data(), batch.size());
  return Napi::Number::New(info.Env(), static_cast<double>(batch.size()));
}

Napi::Value NativeConnection::Peek(const Napi::CallbackInfo& info) {
  const auto position = static_cast<uint64_t>(ToInteger(ToNumber(info[0])));
  const std::string records = engine_ ? engine_->inbound.Peek(position) : std::string();
  if (records.empty()) return info.Env().Undefined();
  return {info.Env(), Napi::Buffer<char>::Copy(info.Env(), records.data(), records.size())};
}

Napi::Value NativeConnection::Received(const Napi::CallbackInfo& info) {
  return Napi::Number::New(info.Env(), engine_ ? static_cast<double>(engine_->inbound.received()) : 0);
}

Napi::Value NativeConnection::AwaitAck(const Napi::CallbackInfo& info) {
  const auto call = static_cast<uint32_t>(ToInteger(ToNumber(info[0])));
  const Time deadline = Clock::now() + ToMillis(ToNumber(info[1]));
  Outcome outcome{NATS_CONNECTION_CLOSED, 0, "closed connection"};
  if (engine_) {
    engine_->rendezvous.awaited = call;
    engine_->poller.Wake();
    // In slices, since worker.terminate() and process.exit() wait for this thread.
    constexpr Millis kSlice(50);
    std::optional<Outcome> answer;
    do {
      answer = engine_->rendezvous.Await(call, std::min(deadline, Clock::now() + kSlice));
    } while (!answer && Clock::now() < deadline && !IsEnding(info.Env()));
    engine_->rendezvous.awaited = 0;
    if (!answer && IsEnding(info.Env())) return {};
    outcome = answer.value_or(Outcome{NATS_TIMEOUT, 0, "timeout"});
  }
  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("status", static_cast<double>(outcome.status));
  result.Set("text", outcome.text);
  return result;
}

Napi::Value NativeConnection::Silence(const Napi::CallbackInfo& info) {
  if (!engine_) return info.Env().Undefined();
  return Napi::Number::New(info.Env(), std::chrono::duration<double, std::milli>(engine_->silence()).count());
}

}  // namespace nats_native
