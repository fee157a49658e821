#pragma once

#include <algorithm>
#include <cstddef>

#include "layout.h"
#include "util/clock.h"

namespace nats_native {

// How the I/O thread rests between events. Each wake-up of either thread costs as much as dozens of messages,
// so under load it trades a moment for larger batches, and otherwise it reacts at once. I/O thread only.
class Pace {
 public:
  struct Rest {
    Sleep sleep;
    Time until;
    bool listens;  // Whether input ends it.
  };

  // `on_their_way` is how many more messages the server has for the pull that it is answering.
  void OnRead(double on_their_way, Time now) {
    commands_ = 0;
    const double micros = std::min(on_their_way * kGatherPerMessage, kMaxGather);
    if (micros >= kMinGather) gather_until_ = now + std::chrono::microseconds(static_cast<int>(micros));
  }

  void OnRun(size_t commands, Time now) {
    if (commands == 0) return;
    if (now - last_run_ > 2 * kDoze) commands_ = 0;
    commands_ += commands;
    last_run_ = now;
  }

  Rest RestFrom(Time now) const {
    if (now < gather_until_) return {Sleep::kDozing, gather_until_, false};
    if (commands_ >= kSustained && now < last_run_ + kDoze) return {Sleep::kDozing, now + kDoze, true};
    return {Sleep::kAsleep, kNever, true};
  }

 private:
  // Dozing: after this many commands with no reply between them, the thread looks at the ring again by
  // itself, so that JS need not ring for each. Fewer are a conversation, in which setting the timer would add
  // latency.
  static constexpr size_t kSustained = 4;
  static constexpr std::chrono::microseconds kDoze{100};

  // Gathering: a backlog comes in many small writes, so the socket is left to fill for a time in which the
  // server cannot run out of what was asked for. A consumer that has caught up never waits. Microseconds.
  static constexpr double kGatherPerMessage = 0.4;
  static constexpr double kMinGather = 100;
  static constexpr double kMaxGather = 1000;

  size_t commands_ = 0;
  Time last_run_{};
  Time gather_until_{};
};

}  // namespace nats_native
