#include "io/relay.h"

#include <algorithm>
#include <cstring>

namespace nats_native {

namespace {

// What may wait in each direction before its writer is held back.
constexpr size_t kCapacity = size_t{1} << 20U;

Block CopyOf(std::string_view bytes, BlockPool& pool) {
  Block block(pool, bytes.size());
  std::memcpy(block.Extend(bytes.size()), bytes.data(), bytes.size());
  return block;
}

}  // namespace

void Relay::Open() {
  const std::lock_guard lock(mutex_);
  input_.clear();
  output_.clear();
  offset_ = output_bytes_ = 0;
  fed_ = read_ = 0;
  paused_ = ended_ = js_awake_ = false;
}

bool Relay::Feed(std::string_view bytes) {
  std::optional<Block> block;
  if (!bytes.empty()) block = CopyOf(bytes, pool_);
  const std::lock_guard lock(mutex_);
  if (ended_) return true;
  if (block) input_.push_back(std::move(*block));
  fed_ += bytes.size();
  // Only Read() clears it, since a paused stream may still feed what it had read.
  paused_ |= fed_ - read_ >= kCapacity;
  return !paused_;
}

uint64_t Relay::unread() {
  const std::lock_guard lock(mutex_);
  return fed_ - read_;
}

void Relay::End() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  poller_.Wake();
}

void Relay::ClaimWakeUp() {
  const std::lock_guard lock(mutex_);
  js_awake_ = true;
}

std::deque<Block> Relay::TakeOutput(bool has_room) {
  std::deque<Block> taken;
  std::unique_lock lock(mutex_);
  js_awake_ = false;
  if (!has_room) return taken;
  taken.swap(output_);
  const bool was_full = std::exchange(output_bytes_, 0) >= kCapacity;
  lock.unlock();
  if (was_full) poller_.Wake();
  return taken;
}

bool Relay::DeferMarker() {
  const std::lock_guard lock(mutex_);
  if (!parsed_ || *parsed_ == fed_) return false;
  markers_.push_back(fed_);
  return true;
}

std::optional<size_t> Relay::Read(char* buffer, size_t capacity) {
  std::unique_lock lock(mutex_);
  if (input_.empty() && ended_) return std::nullopt;
  size_t length = 0;
  while (length < capacity && !input_.empty()) {
    const Block& block = input_.front();
    const size_t count = std::min(capacity - length, block.size() - offset_);
    std::memcpy(buffer + length, block.data() + offset_, count);
    length += count;
    offset_ += count;
    if (offset_ < block.size()) break;
    input_.pop_front();
    offset_ = 0;
  }
  read_ += length;
  if (!paused_ || fed_ - read_ > kCapacity / 2) return length;
  paused_ = false;
  lock.unlock();
  wake_js_();  // Whatever JS has claimed: it resumes its stream only in answer to a real wake-up.
  return length;
}

size_t Relay::Write(std::string_view bytes) {
  std::unique_lock lock(mutex_);
  if (ended_) return bytes.size();  // The session reads on, since the server may have said why.
  if (output_bytes_ >= kCapacity || bytes.empty()) return 0;
  lock.unlock();
  bytes = bytes.substr(0, kCapacity);
  Block block = CopyOf(bytes, pool_);
  lock.lock();
  output_.push_back(std::move(block));
  output_bytes_ += bytes.size();
  lock.unlock();
  WakeJs();
  return bytes.size();
}

bool Relay::readable() {
  const std::lock_guard lock(mutex_);
  return ended_ || !input_.empty();
}

bool Relay::ended() {
  const std::lock_guard lock(mutex_);
  return ended_;
}

size_t Relay::OnParsed() {
  const std::lock_guard lock(mutex_);
  parsed_ = read_;
  size_t due = 0;
  for (; !markers_.empty() && markers_.front() <= read_; ++due) markers_.pop_front();
  return due;
}

size_t Relay::Close() {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  input_.clear();
  parsed_.reset();
  const size_t due = markers_.size();
  markers_.clear();
  return due;
}

bool Relay::WakeJs() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(js_awake_, true)) return false;
  }
  wake_js_();
  return true;
}

}  // namespace nats_native
