#include "io/handover.h"

#include <algorithm>

namespace nats_native {

namespace {

// How long the I/O thread keeps a socket that JS has left unread.
constexpr Millis kKeepAfterAbsence(10);

}  // namespace

bool Handover::Wait(Lock& lock, const Poller& poller, Socket socket, Poller::Events wanted, Time until) {
  if (!lent_) {
    next_check_ = kNever;
  } else if (next_check_ == kNever && reads_ != reads_seen_) {
    ScheduleCheck(Clock::now());
  }
  checking_ = next_check_ != kNever;
  wait_until_ = until;

  // The checks take no lock, so JS never finds it taken because of one.
  lock.unlock();
  Poller::Ready ready;
  bool absent = false;
  for (bool over = false; !over;) {
    // Between checks the socket is left to JS. When there are none, an idle connection has no timer, and
    // input wakes both threads.
    const Poller::Events events{wanted.read && next_check_ == kNever, wanted.write};
    ready = poller.Wait(socket, events, std::min(wait_until_.load(), next_check_));
    const Time now = Clock::now();
    if (ready.read && !ready.failed && lent_) {
      ready.read = false;
      ScheduleCheck(now);
    } else if (now >= next_check_) {
      absent = reads_ == reads_seen_;
      ScheduleCheck(now);
    }
    over = absent || ready.read || ready.write || ready.woken || now >= wait_until_.load();
  }
  lock.lock();

  if (!absent) return ready.read;
  // Either traffic has stopped, or JS is busy.
  next_check_ = kNever;
  checking_ = false;
  if (!poller.Wait(socket, {true, false}, Time()).read) return false;
  Reclaim(Clock::now() + kKeepAfterAbsence);
  return true;
}

void Handover::ScheduleCheck(Time now) {
  reads_seen_ = reads_;
  next_check_ = now + kCheckInterval;
  checking_ = true;
}

bool Handover::EndWaitBy(Time time) {
  if (time >= wait_until_.load()) return true;
  wait_until_ = time;
  return checking_ && time > Clock::now() + kCheckInterval;
}

void Handover::Reclaim(Time until) {
  if (until > keep_until_.load()) keep_until_ = until;
  lent_ = false;
}

void Handover::SetDenseUntil(Time until, Time now) {
  dense_until_ = until;
  if (now < until) lent_ = false;
}

}  // namespace nats_native
