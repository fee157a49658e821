#pragma once

// The private headers of cnats, for the .cc files of this folder alone. Those they include come first, so
// that only cnats itself is inside extern "C".
#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#endif
#include <nats.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

extern "C" {
#include <natsp.h>
// These need natsp.h before them.
#include <comsock.h>
#include <conn.h>
#include <util.h>
}

#include <memory>
#include <string_view>

#include "cnats/outcome.h"

namespace nats_native {

template <auto kDestroy>
struct Destroyer {
  template <typename T>
  void operator()(T* object) const {
    kDestroy(object);
  }
};

// The owner of an object from cnats or OpenSSL.
template <typename T, auto kDestroy>
using Owned = std::unique_ptr<T, Destroyer<kDestroy>>;

// Holds a connection's lock, which is recursive, for the thread on whose stack this is.
class ConnectionLock {
 public:
  explicit ConnectionLock(natsConnection* connection) : mutex_(connection->mu) { natsMutex_Lock(mutex_); }
  ~ConnectionLock() { natsMutex_Unlock(mutex_); }
  ConnectionLock(const ConnectionLock&) = delete;
  ConnectionLock& operator=(const ConnectionLock&) = delete;

 private:
  natsMutex* mutex_;
};

inline std::string_view View(const char* bytes, int length) { return {bytes, static_cast<size_t>(length)}; }

// OpenSSL judges a failed call by the thread's error queue, in which Node may have left errors of its own.
inline void ForgetTlsErrors(const natsConnection* connection) {
  if (connection->sockCtx.ssl != nullptr) ERR_clear_error();
}

// The outcome of the cnats call that this thread has just made.
Outcome OutcomeOf(natsStatus status);

}  // namespace nats_native
