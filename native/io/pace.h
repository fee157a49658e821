#pragma once

#include <algorithm>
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
  // Commands that were written together.
  struct Run {
    size_t commands = 0;
    size_t requests = 0;  // Commands that one message answers.
    bool published = false;
  };

  struct Rest {
    Sleep sleep;
    Time until;
    bool listens;  // Whether input ends it.
  };

  // `on_their_way` is how many more messages the server has for the pull that it is answering. `more` says
  // that the socket was not emptied.
  void OnRead(size_t messages, double on_their_way, bool more, Time now) {
    commands_ = 0;
    last_read_ = now;
    const bool published = std::exchange(published_, false);
    if (IsLockstep(messages, more)) {
      gather_until_ = dense_until_ = {};
      messages_ = 0;
      return;
    }
    const double micros = more ? 0 : std::min(on_their_way * kGatherPerMessage, kMaxGather);
    if (micros >= kMinGather) gather_until_ = now + std::chrono::microseconds(static_cast<int>(micros));

    if (now - window_start_ >= kWindow) {
      window_start_ = now;
      messages_ = 0;
    }
    // The answer to a publish is part of a conversation, which only gets faster the fewer threads it crosses.
    if (!published || messages > kMaxAnswer) messages_ += messages;
    if (more || now < gather_until_ || messages_ > kDenseMessages) dense_until_ = now + 2 * kWindow;
  }

  void OnRun(const Run& run, Time now) {
    if (run.commands == 0) return;
    if (now - last_run_ > 2 * kDoze) commands_ = 0;
    commands_ += run.commands;
    unanswered_ += run.requests;
    published_ |= run.published;
    last_run_ = now;
  }

  void Cork(Time now) { corked_until_ = now + kCork; }

  Time dense_until() const { return dense_until_; }

  // Whether a command is on its own, so that writing it at once is better than waking the I/O thread for it.
  bool IsLoneCommand(Time now) const {
    return now >= dense_until_ && (commands_ < kLoneCommands || now - last_run_ > 2 * kDoze);
  }

  Rest RestFrom(Time now) const {
    if (!Poller::kHasShortWaits) return {Sleep::kAsleep, kNever, true};
    if (now < gather_until_) return {Sleep::kDozing, gather_until_, false};
    const bool acks_follow = now < dense_until_ && now < last_read_ + 2 * kDoze;
    if (acks_follow) return {Sleep::kDozing, now + 2 * kDoze, true};
    if (now < corked_until_) return {Sleep::kCorked, corked_until_, true};
    return {Sleep::kAsleep, kNever, true};
  }

 private:
  // Whether most reads of late, this one included, were the answer to the only request in flight. The program
  // then waits for each round trip, and two wake-ups in each cost more than reading the occasional burst on
  // the JS thread, such as the refill of a consumer whose handler awaits a request.
  bool IsLockstep(size_t messages, bool more) {
    if (unanswered_ == 1 && messages > 0 && messages <= kMaxAnswer) {
      lone_answers_ = std::min(lone_answers_ + 1, 2 * kLockstep);
    } else if ((messages > 0 || more) && lone_answers_ > 0) {
      --lone_answers_;
    }
    unanswered_ -= std::min(unanswered_, messages);
    return lone_answers_ >= kLockstep;
  }

  // Dense: above 10,000 messages a second, the system calls for each would take much of the JS thread.
  static constexpr Millis kWindow{10};
  static constexpr size_t kDenseMessages = 100;
  static constexpr size_t kMaxAnswer = 2;
  static constexpr size_t kLoneCommands = 2;
  static constexpr size_t kLockstep = 4;

  // Dozing: after a read in dense traffic, the thread looks at the ring again by itself, so that JS need not
  // ring for each ack.
  static constexpr std::chrono::microseconds kDoze{100};

  // Gathering: a backlog comes in many small writes, so the socket is left to fill for a time in which the
  // server cannot run out of what was asked for. A consumer that has caught up never waits. Microseconds.
  static constexpr double kGatherPerMessage = 3;
  static constexpr double kMinGather = 50;
  static constexpr double kMaxGather = 1000;

  // Corking: handlers that are too slow for a doze would otherwise pay for a write each.
  static constexpr Millis kCork{4};

  size_t commands_ = 0;      // since the last read or pause
  size_t messages_ = 0;      // in the window
  size_t unanswered_ = 0;    // An estimate: any message counts as an answer.
  size_t lone_answers_ = 0;  // Recent reads that were a lone answer, less those that were not.
  bool published_ = false;
  Time window_start_{};
  Time last_read_{};
  Time last_run_{};
  Time gather_until_{};
  Time dense_until_{};
  Time corked_until_{};
};

}  // namespace nats_native
