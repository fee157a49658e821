#pragma once

#include <cstddef>
#include <memory>

#include "util/live.h"

namespace nats_native {

// A buffer of fixed capacity that fills from the front. One thread uses it at a time.
class Block {
 public:
  explicit Block(size_t capacity)
      : bytes_(new char[capacity]), capacity_(capacity), counted_(static_cast<int64_t>(capacity)) {}

  char* data() const { return bytes_.get(); }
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
  std::unique_ptr<char[]> bytes_;
  size_t capacity_;
  size_t size_ = 0;
  Counted<&LiveCounts::buffer_bytes> counted_;
};

}  // namespace nats_native
