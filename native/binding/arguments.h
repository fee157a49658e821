#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "binding/node_addon.h"
#include "io/settings.h"

namespace nats_native {

// JS values as C++ ones. Each throws a TypeError for a value of another shape.

double ToNumber(const Napi::Value& value);
std::string ToString(const Napi::Value& value);
std::string_view ToBytes(const Napi::Value& value);  // valid until JS runs again
EngineSettings ToEngineSettings(const Napi::Value& value);
DialSettings ToDialSettings(const Napi::Value& value);
std::optional<TlsSettings> ToTlsSettings(const Napi::Value& value);

}  // namespace nats_native
