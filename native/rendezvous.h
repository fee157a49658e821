#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <utility>

#include "clock.h"
#include "cnats/outcome.h"

namespace nats_native {

// Where the JS thread waits for the outcome of an ackSync. Calls are numbered upwards, because the outcome of
// one that timed out can come at any time. `mutex_` guards all of it.
class Rendezvous {
 public:
  void Complete(uint32_t call, Outcome outcome) {
    const std::lock_guard lock(mutex_);
    if (static_cast<int32_t>(call - call_) < 0) return;
    call_ = call;
    outcome_ = std::move(outcome);
    completed_.notify_all();
  }

  Outcome Await(uint32_t call, Millis timeout) {
    std::unique_lock lock(mutex_);
    if (completed_.wait_for(lock, timeout, [&] { return call_ == call; })) return outcome_;
    return {NATS_TIMEOUT, 0, "timeout"};
  }

 private:
  std::mutex mutex_;
  std::condition_variable completed_;
  uint32_t call_ = 0;
  Outcome outcome_;
};

}  // namespace nats_native
