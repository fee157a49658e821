#include "outbound/ring.h"

#include <cstring>
#include <optional>

namespace nats_native {

namespace {

constexpr uint32_t kRingSize = Number(Size::kRing);

void Assemble(CommandQueue& queue, std::string_view head, std::string_view body) {
  const size_t size = (head.size() + body.size() + 7) & ~size_t{7};
  char* command = queue.Extend(size);
  std::memcpy(command, head.data(), head.size());
  if (!body.empty()) std::memcpy(command + head.size(), body.data(), body.size());
  std::memset(command + head.size() + body.size(), 0, size - head.size() - body.size());
}

}  // namespace

void Ring::Spill(std::string_view head, std::string_view body) {
  // A command that needs a block of its own is copied without the lock, while the I/O thread sends the last.
  std::optional<CommandQueue> large;
  if (!head.empty() && body.size() > CommandQueue::kBlockSize) Assemble(large.emplace(pool_), head, body);
  const std::lock_guard lock(mutex_);
  CopyOut(spilled_);
  if (large) {
    spilled_.Splice(*large);
  } else if (!head.empty()) {
    Assemble(spilled_, head, body);
  }
}

void Ring::Drain(CommandQueue& queue) {
  const std::lock_guard lock(mutex_);
  queue.Splice(spilled_);
  CopyOut(queue);
}

bool Ring::Announce(Sleep sleep) {
  // JS stores the head and then loads this word. In sequential order, one side sees the other's store.
  Word(Control::kSleep).store(Number(sleep));
  if (sleep == Sleep::kAwake) return true;
  const std::lock_guard lock(mutex_);
  return spilled_.empty() && Word(Control::kHead).load() == tail_;
}

void Ring::CopyOut(CommandQueue& queue) {
  const char* ring = memory_ + Number(Size::kControl);
  const uint32_t head = Word(Control::kHead).load();
  if (head == tail_ || head >= kRingSize) return;

  if (head < tail_) {
    // The commands before the wrap end at a size of zero.
    uint32_t end = tail_;
    for (uint32_t size = 0; end + sizeof(size) <= kRingSize; end += size) {
      std::memcpy(&size, ring + end, sizeof(size));
      if (size == 0 || size > kRingSize - end) break;
    }
    queue.Append({ring + tail_, end - tail_});
    tail_ = 0;
  }
  queue.Append({ring + tail_, head - tail_});
  tail_ = head;
  Word(Control::kTail).store(tail_);
}

}  // namespace nats_native
