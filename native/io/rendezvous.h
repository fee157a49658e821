#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>

#include "cnats/outcome.h"
#include "util/clock.h"

namespace nats_native {

// Where the JS thread waits for the outcome of an ackSync. Calls are numbered upwards, because the outcome of
// one that timed out can come at any time. `mutex_` guards the outcome.
class Rendezvous {
 public:
  // The call for which the JS thread is blocked, or zero.
  std::atomic<uint32_t> awaited{0};

  void Complete(uint32_t call, Outcome outcome) {
    const std::lock_guard lock(mutex_);
    if (outcome_ && static_cast<int32_t>(call - call_) < 0) return;
    call_ = call;
    outcome_ = std::move(outcome);
    completed_.notify_all();
  }

  std::optional<Outcome> Await(uint32_t call, Time until) {
    std::unique_lock lock(mutex_);
    if (completed_.wait_until(lock, until, [&] { return outcome_ && call_ == call; })) return outcome_;
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::condition_variable completed_;
  uint32_t call_ = 0;
  std::optional<Outcome> outcome_;
};

}  // namespace nats_native
