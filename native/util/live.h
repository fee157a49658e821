#pragma once

#include <atomic>
#include <cstdint>

namespace nats_native {

// Process-wide counts of native objects, by which tests and users look for leaks. Safe from any thread.
struct LiveCounts {
  std::atomic<int64_t> engines{0};
  std::atomic<int64_t> sessions{0};
  std::atomic<int64_t> threads{0};
  std::atomic<int64_t> subscriptions{0};
  std::atomic<int64_t> leases{0};
  std::atomic<int64_t> buffer_bytes{0};
};

inline LiveCounts live;

// Adds to one of the counts for as long as it exists. Belongs to the object that it counts.
template <std::atomic<int64_t> LiveCounts::*kCount>
class Counted {
 public:
  explicit Counted(int64_t amount = 1) : amount_(amount) { Add(amount_); }
  Counted(Counted&& other) noexcept : amount_(other.amount_) { other.amount_ = 0; }
  Counted& operator=(Counted&& other) noexcept {
    const int64_t previous = amount_;
    amount_ = other.amount_;
    other.amount_ = previous;
    return *this;
  }
  ~Counted() { Add(-amount_); }

 private:
  static void Add(int64_t amount) {
    if (amount != 0) (live.*kCount).fetch_add(amount, std::memory_order_relaxed);
  }

  int64_t amount_;
};

}  // namespace nats_native
