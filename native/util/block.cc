#include "util/block.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

namespace nats_native {

namespace {

// malloc reuses smaller allocations well enough.
constexpr size_t kMinPooled = size_t{32} << 10U;
constexpr size_t kMaxUnused = size_t{32} << 20U;
constexpr Millis kTrimInterval(200);

// Rounds up by less than a quarter, so that payloads of similar sizes share memory.
size_t SizeClassOf(size_t capacity) {
  size_t step = kMinPooled / 4;
  while (step <= capacity / 8) step *= 2;
  return (capacity + step - 1) / step * step;
}

bool IsPooled(size_t size) { return size >= kMinPooled && size <= kMaxUnused; }

}  // namespace

Block::Block(BlockPool& pool, size_t capacity)
    : pool_(&pool), memory_(pool.Take(capacity)), capacity_(capacity) {}

Block::~Block() {
  if (memory_.bytes) pool_->Keep(std::move(memory_));
}

Block& Block::operator=(Block&& other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(memory_, other.memory_);
  std::swap(capacity_, other.capacity_);
  std::swap(size_, other.size_);
  return *this;
}

Block::Memory BlockPool::Take(size_t capacity) {
  size_t size = capacity;
  if (IsPooled(capacity)) {
    size = SizeClassOf(capacity);
    const std::lock_guard lock(mutex_);
    // The newest is the likeliest to be in the processor's cache.
    const auto found = std::find_if(unused_.rbegin(), unused_.rend(),
                                    [&](const Unused& each) { return each.memory.size == size; });
    if (found != unused_.rend()) {
      Block::Memory memory = std::move(found->memory);
      unused_.erase(std::next(found).base());
      unused_bytes_ -= size;
      return memory;
    }
  }
  Block::Memory fresh{nullptr, size, Counted<&LiveCounts::buffer_bytes>(static_cast<int64_t>(size))};
  fresh.bytes.reset(new char[size]);  // Not make_unique, which would fill it.
  return fresh;
}

void BlockPool::Keep(Block::Memory memory) noexcept {
  if (!IsPooled(memory.size)) return;
  std::list<Unused> evicted;
  std::unique_lock lock(mutex_);
  try {
    unused_.push_back({std::move(memory)});
  } catch (const std::bad_alloc&) {
    return;
  }
  unused_bytes_ += unused_.back().memory.size;
  while (unused_bytes_ > kMaxUnused) {
    unused_bytes_ -= unused_.front().memory.size;
    evicted.splice(evicted.end(), unused_, unused_.begin());
  }
  if (next_trim_ != kNever) return;
  next_trim_ = Clock::now() + kTrimInterval;
  lock.unlock();
  on_kept_();
}

Time BlockPool::Trim(Time now) {
  std::list<Unused> evicted;
  const std::lock_guard lock(mutex_);
  if (now < next_trim_) return next_trim_;
  while (!unused_.empty() && unused_.front().expired) {
    unused_bytes_ -= unused_.front().memory.size;
    evicted.splice(evicted.end(), unused_, unused_.begin());
  }
  for (Unused& each : unused_) each.expired = true;
  return next_trim_ = unused_.empty() ? kNever : now + kTrimInterval;
}

}  // namespace nats_native
