#include "io/helpers.h"

#include <system_error>
#include <utility>

#include "cnats/library.h"
#include "util/live.h"

namespace nats_native {

bool Helpers::Run(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (idle_ <= jobs_.size() && threads_.size() < kMaxThreads) {
    try {
      threads_.emplace_back([this] { Work(); });
    } catch (const std::system_error&) {
      if (threads_.empty()) return false;
    }
  }
  jobs_.push_back(std::move(job));
  changed_.notify_one();
  return true;
}

bool Helpers::busy() {
  if (threads_.empty()) return false;
  const std::lock_guard lock(mutex_);
  return !jobs_.empty() || idle_ < threads_.size();
}

void Helpers::Join() {
  {
    const std::lock_guard lock(mutex_);
    joining_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  joining_ = false;
}

void Helpers::Work() {
  const Counted<&LiveCounts::threads> counted;
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_;
    changed_.wait(lock, [this] { return joining_ || !jobs_.empty(); });
    --idle_;
    if (jobs_.empty()) return ReleaseThreadMemory();
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    lock.lock();
  }
}

}  // namespace nats_native
