#pragma once

#include <nats.h>

#include <string>

#include "io/settings.h"

namespace nats_native {

// Makes `options` ask for TLS. As in Node, the handshake completes whatever the peer's certificate, and the
// caller judges PeerOf() before anything is sent.
natsStatus ConfigureTls(natsOptions* options, const TlsSettings& settings);

struct Peer {
  std::string certificate;  // PEM: the leaf, then its issuers. Empty without TLS
  int verdict = 0;          // X509_V_OK, or why the chain does not verify
  std::string reason;
};

Peer PeerOf(natsConnection* connection);

}  // namespace nats_native
