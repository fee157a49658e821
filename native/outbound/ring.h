#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "layout.h"
#include "outbound/command_queue.h"

namespace nats_native {

// The reading end of the ring into which JS writes commands (lib/binding/ring.ts).
//
// The I/O thread normally reads it. When it is full the JS thread empties it instead, into `spilled_`.
// `mutex_` makes them one reader, and is held only while bytes are copied. Commands are parsed from the copy,
// so nothing that JS writes later can change one.
class Ring {
 public:
  static constexpr size_t kBytes = size_t{Number(Size::kControl)} + Number(Size::kRing);

  // `memory` is kBytes long, and outlives every call.
  Ring(char* memory, BlockPool& pool) : memory_(memory), pool_(pool), spilled_(pool) {}

  // JS thread: empties the ring, then queues the command that `head` and `body` make, if there is a head.
  void Spill(std::string_view head, std::string_view body);

  // Moves everything that JS has issued to the end of `queue`.
  void Drain(CommandQueue& queue);

  // Publishes how the I/O thread is about to wait. False if commands came first, and it must not.
  bool Announce(Sleep sleep);

  // Returns bytes to the outbound limit.
  void Retire(uint32_t bytes) { Word(Control::kRetired).fetch_add(bytes, std::memory_order_relaxed); }

 private:
  std::atomic<uint32_t>& Word(Control word) const {
    static_assert(sizeof(std::atomic<uint32_t>) == 4 && std::atomic<uint32_t>::is_always_lock_free);
    return reinterpret_cast<std::atomic<uint32_t>*>(memory_)[Number(word)];
  }
  void CopyOut(CommandQueue& queue);

  char* memory_;
  BlockPool& pool_;
  std::mutex mutex_;
  CommandQueue spilled_;
  uint32_t tail_ = 0;
};

}  // namespace nats_native
