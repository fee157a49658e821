#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "util/clock.h"
#include "util/live.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace nats_native {

// Returns a burst's memory to the system. glibc keeps whatever is freed below an allocation that is still in
// use, so the process would stay at its peak size. Asking for it costs time, and page faults when it is
// needed again, so that is done only once the addon's buffers have stayed far below their peak for a while.
//
// One for the process, used by every I/O thread. A lost update only moves the moment.
class Bursts {
 public:
  // Called between waits. Gives the time by which to call again.
  Time Check(Time now) {
    const int64_t current = live.buffer_bytes.load(std::memory_order_relaxed);
    if (current > recent_peak_) recent_peak_ = current;
    if (current > peak_) peak_ = current;
    if (peak_ - current < kBurst) return kNever;

    Time due = next_check_;
    if (now < due || !next_check_.compare_exchange_strong(due, now + kInterval)) return due;
    const int64_t recent = recent_peak_.exchange(current);
    if (peak_ - recent >= kBurst) {
      peak_ = recent;
#ifdef __GLIBC__
      malloc_trim(0);
#endif
    }
    return now + kInterval;
  }

  // For the JS thread, which frees buffers while the I/O threads sleep: whether one should be woken to check.
  bool IsDue() const {
    return peak_ - live.buffer_bytes.load(std::memory_order_relaxed) >= kBurst &&
           Clock::now() >= next_check_.load();
  }

 private:
  static constexpr int64_t kBurst = int64_t{32} << 20U;
  static constexpr Millis kInterval{1000};

  std::atomic<int64_t> peak_{0};         // since memory was last returned
  std::atomic<int64_t> recent_peak_{0};  // since the last check
  std::atomic<Time> next_check_{Time()};
};

inline Bursts bursts;

}  // namespace nats_native
