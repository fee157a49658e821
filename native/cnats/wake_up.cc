#include "cnats/wake_up.h"

#include <algorithm>
#include <new>
#include <utility>

#include "cnats/private.h"

namespace nats_native {

struct WakeUp::State {
  Owned<natsMutex, natsMutex_Destroy> mutex;
  Owned<natsCondition, natsCondition_Destroy> condition;
  bool notified = false;  // Guarded by `mutex`.
};

WakeUp::WakeUp() : state_(std::make_unique<State>()) {
  natsMutex* mutex = nullptr;
  if (natsMutex_Create(&mutex) != NATS_OK) throw std::bad_alloc();
  state_->mutex.reset(mutex);
  natsCondition* condition = nullptr;
  if (natsCondition_Create(&condition) != NATS_OK) throw std::bad_alloc();
  state_->condition.reset(condition);
}

WakeUp::~WakeUp() = default;

void WakeUp::Notify() {
  natsMutex_Lock(state_->mutex.get());
  state_->notified = true;
  natsCondition_Signal(state_->condition.get());
  natsMutex_Unlock(state_->mutex.get());
}

bool WakeUp::WaitUntil(Time until) {
  // Windows takes the milliseconds in 32 bits.
  constexpr Millis kLongestWait = std::chrono::hours(1);
  natsMutex_Lock(state_->mutex.get());
  for (Time now = Clock::now(); !state_->notified && now < until; now = Clock::now()) {
    const Millis left = std::min(std::chrono::ceil<Millis>(until - now), kLongestWait);
    natsCondition_TimedWait(state_->condition.get(), state_->mutex.get(), left.count());
  }
  const bool notified = std::exchange(state_->notified, false);
  natsMutex_Unlock(state_->mutex.get());
  return notified;
}

}  // namespace nats_native
