#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace nats_native {

// A few threads for the cnats calls that block, started when first needed. The holder of the handover's lock
// calls the methods; `mutex_` guards the jobs.
class Helpers {
 public:
  // JS keeps fewer reads than this in flight, so that ackSync never waits behind one.
  static constexpr size_t kMaxThreads = 6;

  ~Helpers() { Join(); }

  // False if there is no thread and none can be started.
  bool Run(std::function<void()> job);

  bool busy();

  // Finishes every job. Close their session first, so that none waits.
  void Join();

 private:
  void Work();

  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  size_t idle_ = 0;
  bool joining_ = false;
};

}  // namespace nats_native
