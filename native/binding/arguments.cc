#include "binding/arguments.h"

#include <algorithm>

#include "outbound/command.h"

namespace nats_native {

namespace {

void Expect(const Napi::Value& value, bool holds, const char* shape) {
  if (!holds) throw Napi::TypeError::New(value.Env(), std::string("the addon expected ") + shape);
}

Napi::Object ToObject(const Napi::Value& value) {
  Expect(value, value.IsObject(), "an object");
  return value.As<Napi::Object>();
}

size_t ToCount(const Napi::Value& value) { return static_cast<size_t>(ToInteger(ToNumber(value))); }

}  // namespace

double ToNumber(const Napi::Value& value) {
  Expect(value, value.IsNumber(), "a number");
  return value.As<Napi::Number>().DoubleValue();
}

std::string ToString(const Napi::Value& value) {
  Expect(value, value.IsString(), "a string");
  return value.As<Napi::String>().Utf8Value();
}

std::string_view ToBytes(const Napi::Value& value) {
  // One call, where node-addon-api would make four: this runs for every batch.
  napi_typedarray_type type{};
  size_t length = 0;
  void* data = nullptr;
  const napi_status status =
      napi_get_typedarray_info(value.Env(), value, &type, &length, &data, nullptr, nullptr);
  Expect(value, status == napi_ok && type == napi_uint8_array, "a Uint8Array");
  return {static_cast<const char*>(data), length};
}

EngineSettings ToEngineSettings(const Napi::Value& value) {
  const Napi::Object object = ToObject(value);
  return {ToCount(object.Get("inboundLimit")),
          std::max(Millis(1), ToMillis(ToNumber(object.Get("pingInterval")))),
          ToCount(object.Get("maxPingOut")), object.Get("inlineIo").ToBoolean()};
}

DialSettings ToDialSettings(const Napi::Value& value) {
  const Napi::Object object = ToObject(value);
  return {ToString(object.Get("url")), ToString(object.Get("inboxPrefix")),
          ToMillis(ToNumber(object.Get("timeout"))), ToTlsSettings(object.Get("tlsFirst")),
          object.Get("relayed").ToBoolean()};
}

std::optional<TlsSettings> ToTlsSettings(const Napi::Value& value) {
  if (value.IsUndefined()) return std::nullopt;
  const Napi::Object object = ToObject(value);
  TlsSettings settings;
  const Napi::Value ca = object.Get("ca");
  Expect(ca, ca.IsArray(), "an array");
  for (uint32_t index = 0; index < ca.As<Napi::Array>().Length(); ++index) {
    settings.ca.push_back(ToString(ca.As<Napi::Array>().Get(index)));
  }
  settings.system_roots = object.Get("systemRoots").ToBoolean();
  settings.cert = ToString(object.Get("cert"));
  settings.key = ToString(object.Get("key"));
  settings.servername = ToString(object.Get("servername"));
  settings.min_version = static_cast<uint16_t>(ToCount(object.Get("minVersion")));
  settings.max_version = static_cast<uint16_t>(ToCount(object.Get("maxVersion")));
  settings.cipher_list = ToString(object.Get("cipherList"));
  settings.cipher_suites = ToString(object.Get("cipherSuites"));
  settings.curves = ToString(object.Get("curves"));
  return settings;
}

}  // namespace nats_native
