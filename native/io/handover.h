#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "io/poller.h"
#include "util/clock.h"

namespace nats_native {

// Decides which thread reads the socket. While traffic is sparse the JS thread does, from its own event loop,
// which spares each message two wake-ups. The I/O thread then only checks that JS keeps coming back, and
// takes the socket again when it does not.
//
// Whoever holds the lock may use the session. The I/O thread holds it except while it waits. The JS thread
// only tries to take it, and holds it neither across a call into JS nor across a wait.
class Handover {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // How often the I/O thread checks on JS while messages flow. It notices an absence within two of these.
  static constexpr Millis kCheckInterval{4};

  // I/O thread.
  Lock Acquire() { return Lock(mutex_); }

  // I/O thread: waits without the lock. True if this thread must read the socket.
  bool Wait(Lock& lock, const Poller& poller, Socket socket, Poller::Events wanted, Time until);

  // JS thread.
  Lock TryAcquire() { return {mutex_, std::try_to_lock}; }

  // JS thread: whether Lend() would be worth a try.
  bool MayLend(Time now) const { return !lent_ && now >= keep_until_.load() && now >= dense_until_.load(); }

  // JS thread, with the lock.
  void Lend() { lent_ = true; }
  void CountRead() { ++reads_; }

  // JS thread, with the lock: ends the I/O thread's wait by then. False if that takes a wake-up.
  bool EndWaitBy(Time time);

  // Either thread: the I/O thread reads from now on, and at least until then. JS follows this with a wake-up.
  void Reclaim(Time until = {});

  // With the lock: the same for as long as traffic is dense. A later call may shorten that.
  void SetDenseUntil(Time until, Time now);

  bool lent() const { return lent_; }

  // With the lock: whether the I/O thread will look at the ring by itself, should JS stay away.
  bool checking() const { return checking_; }

 private:
  void ScheduleCheck(Time now);

  std::mutex mutex_;
  std::atomic<bool> lent_{false};
  std::atomic<bool> checking_{false};  // Cleared only under the lock.
  std::atomic<uint32_t> reads_{0};
  std::atomic<Time> wait_until_{kNever};
  std::atomic<Time> keep_until_{Time()};
  std::atomic<Time> dense_until_{Time()};

  // I/O thread only.
  Time next_check_ = kNever;
  uint32_t reads_seen_ = 0;
};

}  // namespace nats_native
