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

  // Throws std::system_error when the process is out of descriptors.
  Poller();
  ~Poller();
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  // Ends the current wait, or else the next.
  void Wake() const;

  // Returns early on a wake-up or a signal. A socket that has failed is readable, and ready for whatever was
  // wanted.
  Events Wait(Socket socket, Events wanted, Time until) const;

 private:
  Socket wake_in_ = kNoSocket;
  Socket wake_out_ = kNoSocket;
};

// The pending error of a socket, such as why it could not connect.
int SocketError(Socket socket);

}  // namespace nats_native
