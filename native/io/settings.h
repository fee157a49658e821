#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "util/clock.h"

namespace nats_native {

// What JS tells the engine. lib/binding/addon.ts declares the same shapes.

struct EngineSettings {
  size_t inbound_limit = 0;
  Millis ping_interval{};
  size_t max_pings_out = 0;
  bool inline_io = false;  // Whether the JS thread may read and write the socket itself.
};

struct TlsSettings {
  std::vector<std::string> ca;  // PEM, any number of certificates each
  bool system_roots = false;
  std::string cert;  // PEM: the leaf, then its chain
  std::string key;
  std::string servername;
  int min_version = 0;
  int max_version = 0;
  std::string cipher_list;    // For TLS 1.2 and before. Empty allows none
  std::string cipher_suites;  // For TLS 1.3. Empty leaves OpenSSL's own
  std::string curves;         // Empty leaves OpenSSL's own
};

struct DialSettings {
  std::string url;  // with an address for its host, so that connecting never waits for a resolver
  std::string inbox_prefix;
  Millis timeout{};
  std::optional<TlsSettings> tls_first;
  bool relayed = false;  // JS owns the byte stream, and `url` is not dialled.
};

}  // namespace nats_native
