#include "inbound/inbound_queue.h"

#include <algorithm>
#include <cstring>

namespace nats_native {

namespace {

constexpr size_t kBatchSize = Number(Size::kBatch);

char* Put(char* out, std::string_view bytes) {
  if (!bytes.empty() && bytes.data() != out) std::memcpy(out, bytes.data(), bytes.size());
  return out + bytes.size();
}

uint32_t Length(std::string_view bytes) { return static_cast<uint32_t>(bytes.size()); }

size_t SizeOf(const Record& record) {
  const size_t size = Record::ContentOffset(record.reply, record.subject) + record.headers.size() +
                      record.data.size() + record.domain.size() + record.stream.size() +
                      record.consumer.size();
  return (size + 7) & ~size_t{7};
}

// A message keeps its whole batch alive in JS, so nothing joins a large one.
bool Fits(const Block& batch, size_t size) {
  return size <= batch.room() && batch.size() + size <= kBatchSize;
}

void Encode(const Record& record, char* out, size_t size) {
  const auto time = static_cast<uint64_t>(record.time);
  const RecordHeader header{static_cast<uint32_t>(size),
                            record.kind,
                            record.id,
                            Length(record.reply),
                            Length(record.subject),
                            Length(record.headers),
                            Length(record.data),
                            record.subject_key,
                            {record.numbers[0], record.numbers[1], record.numbers[2], record.numbers[3]},
                            static_cast<uint32_t>(time),
                            static_cast<uint32_t>(time >> 32U),
                            record.lease,
                            Length(record.domain),
                            Length(record.stream),
                            Length(record.consumer)};
  char* const end = out + size;
  std::memcpy(out, &header, sizeof(header));
  out = Put(out + sizeof(header), record.reply);
  *out++ = '\0';
  *out++ = '\0';
  for (auto part :
       {record.subject, record.headers, record.data, record.domain, record.stream, record.consumer}) {
    out = Put(out, part);
  }
  std::fill(out, end, '\0');  // The padding reaches JS too.
}

}  // namespace

bool InboundQueue::HasRoom(size_t allowance) {
  const std::lock_guard lock(mutex_);
  const bool has_room = bytes_ < limit_ + allowance;
  room_wanted_ |= !has_room;
  return has_room;
}

void InboundQueue::Add(const Record& message) {
  const std::lock_guard lock(mutex_);
  Append(message);
}

void InboundQueue::Post(const Record& event) {
  Add(event);
  Notify();
}

void InboundQueue::Notify() {
  {
    const std::lock_guard lock(mutex_);
    if (awake_ || batches_.empty()) return;
    awake_ = true;
  }
  wake_();
}

bool InboundQueue::ClaimWakeUp() {
  const std::lock_guard lock(mutex_);
  return !std::exchange(awake_, true);
}

std::string_view InboundQueue::Take() {
  std::optional<Batch> done = std::exchange(taken_, std::nullopt);  // Freed after the lock is released.
  std::unique_lock lock(mutex_);
  if (done && !spare_ && done->block.capacity() == kBatchSize) {
    done->block.Clear();
    spare_ = std::move(done->block);
  }
  if (batches_.empty()) {
    awake_ = false;
    return {};
  }
  const Block& block = taken_.emplace(std::move(batches_.front())).block;
  batches_.pop_front();
  bytes_ -= block.size();
  if (room_wanted_ && bytes_ < limit_) {
    room_wanted_ = false;
    lock.unlock();
    on_room_();
  }
  return {block.data(), block.size()};
}

std::string InboundQueue::Peek(uint64_t position) {
  const std::lock_guard lock(mutex_);
  const auto after = std::partition_point(batches_.begin(), batches_.end(),
                                          [&](const Batch& batch) { return batch.position <= position; });
  const Batch* batch = taken_ ? &*taken_ : nullptr;
  if (after != batches_.begin()) batch = &*std::prev(after);
  if (batch == nullptr || position - batch->position >= batch->block.size()) return {};
  return {batch->block.data() + (position - batch->position), batch->block.data() + batch->block.size()};
}

uint64_t InboundQueue::received() {
  const std::lock_guard lock(mutex_);
  return received_;
}

void InboundQueue::Append(const Record& record) {
  const size_t size = SizeOf(record);
  if (record.block != nullptr) {
    batches_.push_back({std::move(*record.block), received_});
    batches_.back().block.Clear();
  } else if (batches_.empty() || !Fits(batches_.back().block, size)) {
    if (spare_ && size <= kBatchSize) {
      batches_.push_back({std::move(*spare_), received_});
      spare_.reset();
    } else {
      batches_.push_back({Block(pool_, std::max(size, kBatchSize)), received_});
    }
  }
  Encode(record, batches_.back().block.Extend(size), size);
  bytes_ += size;
  received_ += size;
}

}  // namespace nats_native
