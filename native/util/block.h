#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "util/clock.h"
#include "util/live.h"

namespace nats_native {

class BlockPool;

// A buffer of fixed capacity that fills from the front. One thread uses it at a time, and any may destroy it.
class Block {
 public:
  // `pool` outlives the block. Throws std::bad_alloc.
  Block(BlockPool& pool, size_t capacity);
  ~Block();
  Block(Block&& other) noexcept = default;
  Block& operator=(Block&& other) noexcept;

  char* data() const { return memory_.bytes.get(); }
  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  size_t room() const { return capacity_ - size_; }

  // The caller has checked room().
  char* Extend(size_t size) {
    size_ += size;
    return data() + size_ - size;
  }
  void Clear() { size_ = 0; }

 private:
  friend BlockPool;

  struct Memory {
    std::unique_ptr<char[]> bytes;
    size_t size;
    Counted<&LiveCounts::buffer_bytes> counted;
  };

  BlockPool* pool_;
  Memory memory_;
  size_t capacity_;
  size_t size_ = 0;
};

// Keeps the memory of one connection's large blocks for reuse while traffic lasts. malloc would return it to
// the system, and the page faults of fresh memory cost several times as much as filling it.
//
// Safe from any thread. `mutex_` guards all of it, and is not held while a block is allocated or freed.
class BlockPool {
 public:
  // `on_kept` asks for a call of Trim(), and must not block.
  explicit BlockPool(std::function<void()> on_kept) : on_kept_(std::move(on_kept)) {}

  // Frees what has gone unused for a while. Returns the time by which to call again, or kNever once the pool
  // is empty.
  Time Trim(Time now);

 private:
  friend Block;

  struct Unused {
    Block::Memory memory;
    bool expired = false;  // Unused since before the last trim.
  };

  Block::Memory Take(size_t capacity);
  void Keep(Block::Memory memory) noexcept;

  const std::function<void()> on_kept_;
  std::mutex mutex_;
  std::list<Unused> unused_;  // oldest first
  size_t unused_bytes_ = 0;
  Time next_trim_ = kNever;
};

}  // namespace nats_native
