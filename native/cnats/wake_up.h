#pragma once

#include <memory>

#include "util/clock.h"

namespace nats_native {

// Lets any thread wake the one thread that waits. It stands in for a timed wait on std::condition_variable,
// which libc++ measures on the wall clock on musl and on glibc before 2.30.
class WakeUp {
 public:
  WakeUp();
  ~WakeUp();
  WakeUp(const WakeUp&) = delete;
  WakeUp& operator=(const WakeUp&) = delete;

  // Ends the current wait, or else the next.
  void Notify();
  // False if the time came first.
  bool WaitUntil(Time until);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace nats_native
