// The part of the engine that runs on the JS thread, while traffic is sparse. None of it waits: whatever
// cannot be done at once is left to the I/O thread.
#include <utility>

#include "io/engine.h"

namespace nats_native {

Socket Engine::Borrow() {
  if (handover_.lent() || !handover_.MayLend(Clock::now())) return kNoSocket;
  const Handover::Lock lock = handover_.TryAcquire();
  if (!lock || idle_session_ == nullptr || relayed_) return kNoSocket;
  const Socket copy = DuplicateSocket(idle_session_->socket());
  if (copy != kNoSocket) handover_.Lend();
  return copy;
}

void Engine::GiveBack() {
  handover_.Reclaim();
  poller.Wake();
}

bool Engine::ReadInline() {
  Handover::Lock lock = handover_.TryAcquire();
  if (!lock || idle_session_ == nullptr) {
    if (lock) lock.unlock();
    GiveBack();
    return false;
  }
  const bool delivers = inbound.ClaimWakeUp();
  handover_.CountRead();
  const bool keeps = ReceiveInline() && handover_.lent();
  const bool in_time = handover_.EndWaitBy(leases_.next_renewal());
  const Time now = heard_.load(std::memory_order_relaxed);
  const bool frequent = now - std::exchange(last_inline_read_, now) < Handover::kCheckInterval;
  // What the handlers issue leaves in one write at their end, or with the I/O thread's check if they block.
  corked_ = keeps && delivers && handover_.checking();
  if (corked_) ring.Announce(Sleep::kAwake);
  wants_checks_ = keeps && frequent && !handover_.checking();
  lock.unlock();

  if (!keeps) {
    GiveBack();
  } else if (!in_time) {
    poller.Wake();
  }
  return delivers;
}

// With the lock and an idle session. False if anything is left for the I/O thread.
bool Engine::ReceiveInline() {
  Session::DriveFromThisThread();
  Session& session = *idle_session_;
  failure_ = UnlessOutOfMemory([&] {
    const Outcome outcome = Receive(session);
    // The answer to a PING must not wait for a handler.
    return outcome.ok() && session.unwritten() > 0 ? Send(session) : outcome;
  });
  if (failure_.ok() && !readable_ && session.unwritten() == 0) return true;
  idle_session_ = nullptr;
  return false;
}

void Engine::FinishDelivery() {
  const bool written = !std::exchange(corked_, false) || WriteInline(true);
  if (std::exchange(wants_checks_, false) || !written) poller.Wake();
}

void Engine::OnDoorbell(bool cork) {
  if (cork) cork_asked_ = true;
  if (cork || !settings_.inline_io || !WriteInline(false)) poller.Wake();
}

// False if anything is left for the I/O thread.
bool Engine::WriteInline(bool after_delivery) {
  const Handover::Lock lock = handover_.TryAcquire();
  if (!lock || idle_session_ == nullptr) return false;
  const Time now = Clock::now();
  if (!after_delivery && !pace_.IsLoneCommand(now)) return false;
  Session::DriveFromThisThread();
  Session& session = *idle_session_;
  failure_ = UnlessOutOfMemory([&] {
    outbound_.Collect();
    const OutboundQueue::Run run = outbound_.FillShortRun();
    pace_.OnRun(run, now);
    return run.commands > 0 ? Send(session) : Outcome();
  });
  if (failure_.ok() && outbound_.empty() && session.unwritten() == 0) return ring.Announce(sleep_);
  idle_session_ = nullptr;
  return false;
}

}  // namespace nats_native
