#pragma once

#include <cstdint>

#include "util/clock.h"

namespace nats_native {

#ifdef _WIN32
using Socket = uintptr_t;
#else
using Socket = int;
#endif

constexpr Socket kNoSocket = static_cast<Socket>(-1);

// The one place where the I/O thread waits: for a socket, a time or a wake-up. Any thread may call Wake().
class Poller {
 public:
  struct Events {
    bool read = false;
    bool write = false;
  };

  struct Ready : Events {
    bool failed = false;
    bool woken = false;
  };

  // Whether a wait can be shorter than a millisecond. Windows stretches it to a timer tick, of up to 16 ms.
#ifdef _WIN32
  static constexpr bool kHasShortWaits = false;
#else
  static constexpr bool kHasShortWaits = true;
#endif

  // Throws std::system_error when the process is out of descriptors.
  Poller();
  ~Poller();
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  // Ends the current wait, or else the next.
  void Wake() const;

  // Returns early on a wake-up or a signal. A socket that has failed is readable, and ready for whatever was
  // wanted.
  Ready Wait(Socket socket, Events wanted, Time until) const;

 private:
  Socket wake_in_ = kNoSocket;
  Socket wake_out_ = kNoSocket;
};

// A second descriptor for a socket, which child processes do not inherit, or kNoSocket.
Socket DuplicateSocket(Socket socket);

// Tells the peer that nothing more will come, which closing does not while a duplicate is open.
void EndOutput(Socket socket);

// The pending error of a socket, such as why it could not connect.
int SocketError(Socket socket);

}  // namespace nats_native
