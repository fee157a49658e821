#pragma once

#include <cstddef>
#include <utility>

#include "io/poller.h"
#include "layout.h"
#include "util/clock.h"

namespace nats_native {

// Tells sparse traffic from dense, and says how the I/O thread waits between events. Each wake-up of a thread
// costs as much as dozens of messages, so under load it trades a moment for larger batches, and otherwise it
// reacts at once. Guarded by the handover's lock.
class Pace {
 public:
  struct Rest {
    Sleep sleep;
    Time until;
  };

  // `more` says that the socket was not emptied.
  void OnRead(size_t messages, bool more, Time now) {
    commands_ = 0;
    last_read_ = now;
    if (now - window_start_ >= kWindow) {
      window_start_ = now;
      messages_ = 0;
    }
    // The answer to a publish is part of a conversation, which only gets faster the fewer threads it crosses.
    if (!std::exchange(published_, false) || messages > kMaxAnswer) messages_ += messages;
    if (more || messages_ > kDenseMessages) dense_until_ = now + 2 * kWindow;
  }

  void OnRun(size_t commands, bool published, Time now) {
    if (commands == 0) return;
    if (now - last_run_ > 2 * kDoze) commands_ = 0;
    commands_ += commands;
    published_ |= published;
    last_run_ = now;
  }

  void Cork(Time now) { corked_until_ = now + kCork; }

  Time dense_until() const { return dense_until_; }

  // Whether a command is on its own, so that writing it at once is better than waking the I/O thread for it.
  bool IsLoneCommand(Time now) const {
    return now >= dense_until_ && (commands_ < kLoneCommands || now - last_run_ > 2 * kDoze);
  }

  Rest RestFrom(Time now) const {
    if (!Poller::kHasShortWaits) return {Sleep::kAsleep, kNever};
    const bool acks_follow = now < dense_until_ && now < last_read_ + 2 * kDoze;
    if (acks_follow) return {Sleep::kDozing, now + 2 * kDoze};
    if (now < corked_until_) return {Sleep::kCorked, corked_until_};
    return {Sleep::kAsleep, kNever};
  }

 private:
  // Dense: above 10,000 messages a second, the system calls for each would take much of the JS thread.
  static constexpr Millis kWindow{10};
  static constexpr size_t kDenseMessages = 100;
  static constexpr size_t kMaxAnswer = 2;
  static constexpr size_t kLoneCommands = 2;

  // Dozing: after a read in dense traffic, the thread looks at the ring again by itself, so that JS need not
  // ring for each ack.
  static constexpr std::chrono::microseconds kDoze{100};

  // Corking: handlers that are too slow for a doze would otherwise pay for a write each.
  static constexpr Millis kCork{4};

  size_t commands_ = 0;  // since the last read or pause
  size_t messages_ = 0;  // in the window
  bool published_ = false;
  Time window_start_{};
  Time last_read_{};
  Time last_run_{};
  Time dense_until_{};
  Time corked_until_{};
};

}  // namespace nats_native
