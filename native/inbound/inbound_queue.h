#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "inbound/record.h"
#include "util/block.h"
#include "util/clock.h"

namespace nats_native {

// Batches of records waiting for JS. Any thread adds and the JS thread takes. `mutex_` guards all of it, and
// is held only while one record is copied.
class InboundQueue {
 public:
  // `wake` asks for a call of Take() on the JS thread, and `on_room` tells the reader of the socket to go on.
  // Neither blocks.
  InboundQueue(BlockPool& pool, size_t limit, std::function<void()> wake, std::function<void()> on_room)
      : pool_(pool), limit_(limit), wake_(std::move(wake)), on_room_(std::move(on_room)) {}

  // Whether less than the limit and `allowance` waits. If not, `on_room` is called once less than the limit
  // does. Nothing is refused: it is for the caller to stop reading.
  bool HasRoom(size_t allowance = 0);

  // Adds a message, of which JS hears at the next Notify(). Throws std::bad_alloc.
  void Add(const Record& message);

  // Adds an event, and notifies. Throws std::bad_alloc.
  void Post(const Record& event);

  // For the addon's own threads, where an event must not be lost. While there is no memory they wait for JS
  // to free some, unless it will not run again.
  template <typename Call>
  void WhenPossible(Call call) {
    for (;;) {
      try {
        return call();
      } catch (const std::bad_alloc&) {
        if (abandoned_) return;
        Notify();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  }
  void PostWhenPossible(const Record& event) {
    WhenPossible([&] { Post(event); });
  }
  void Abandon() { abandoned_ = true; }

  // Wakes JS if there are records, unless it is awake: it is from a wake-up until a Take() finds nothing.
  void Notify();

  // JS thread: counts JS as awake, so that it is not woken. False if it was already.
  bool ClaimWakeUp();

  // The next batch, or nothing. JS thread only, and valid until the next call.
  std::string_view Take();

  // Copies the records from a position to the end of their batch, which waits or is the last one taken. A
  // record's position is the number of bytes of records before it. JS thread only.
  std::string Peek(uint64_t position);

  // The position of the next record to be added.
  uint64_t received();

 private:
  struct Batch {
    Block block;
    uint64_t position;
  };

  void Append(const Record& record);

  BlockPool& pool_;
  const size_t limit_;
  const std::function<void()> wake_;
  const std::function<void()> on_room_;
  std::mutex mutex_;
  std::deque<Batch> batches_;
  std::optional<Batch> taken_;
  std::optional<Block> spare_;  // Spares sparse traffic the pool and its timer.
  size_t bytes_ = 0;
  uint64_t received_ = 0;
  bool room_wanted_ = false;
  bool awake_ = false;
  std::atomic<bool> abandoned_{false};
};

}  // namespace nats_native
