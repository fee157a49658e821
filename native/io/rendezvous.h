#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>

#include "cnats/outcome.h"
#include "cnats/wake_up.h"
#include "util/clock.h"

namespace nats_native {

// Where the JS thread waits for the outcome of an ackSync. Calls are numbered upwards, because the outcome of
// one that timed out can come at any time. A call's first outcome stands. `mutex_` guards the outcome.
class Rendezvous {
 public:
  // The call for which the JS thread is blocked, or zero.
  std::atomic<uint32_t> awaited{0};

  void Complete(uint32_t call, Outcome outcome) {
    const std::lock_guard lock(mutex_);
    if (outcome_ && static_cast<int32_t>(call - call_) <= 0) return;
    call_ = call;
    outcome_ = std::move(outcome);
    completed_.Notify();
  }

  std::optional<Outcome> Await(uint32_t call, Time until) {
    do {
      const std::lock_guard lock(mutex_);
      if (outcome_ && call_ == call) return outcome_;
    } while (completed_.WaitUntil(until));
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  WakeUp completed_;
  uint32_t call_ = 0;
  std::optional<Outcome> outcome_;
};

}  // namespace nats_native
