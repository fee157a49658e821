// The JS thread's calls for a byte stream that it owns. Each crossing to the I/O thread and back costs a pass
// of the event loop, which in a busy service is long. So JS parses and encodes by itself, within a small
// share of its time, and leaves the rest to the I/O thread. None of it waits.
#include <algorithm>

#include "io/engine.h"

namespace nats_native {

namespace {

// The share is one part in this many, and can be saved up over this long.
constexpr int kInlineShare = 50;
constexpr Millis kInlineWindow(100);

// The default max_pending of a server.
constexpr uint64_t kMaxUnread = uint64_t{64} << 20U;

}  // namespace

template <typename Work>
void Engine::InlineOrWake(Work work) {
  const Time start = Clock::now();
  bool done = false;
  if (start >= inline_from_) {
    done = work();
    inline_from_ = std::max(inline_from_, start - kInlineWindow) + (Clock::now() - start) * kInlineShare;
  }
  if (!done) poller.Wake();
}

Engine::Fed Engine::Feed(std::string_view bytes) {
  Fed fed;
  fed.overrun = relay.unread() >= kMaxUnread;
  fed.full = !relay.Feed(bytes);
  if (bytes.empty()) return fed;
  InlineOrWake([&] {
    const Handover::Lock lock = handover_.TryAcquire();
    if (!lock || idle_session_ == nullptr) return false;
    fed.delivers = inbound.ClaimWakeUp();
    return ReceiveInline() && handover_.EndWaitBy(leases_.next_renewal());
  });
  return fed;
}

std::deque<Block> Engine::TakeOutput(bool doorbell, bool has_room) {
  if (doorbell) {
    relay.ClaimWakeUp();
    InlineOrWake([&] { return WriteInline(true); });
  }
  return relay.TakeOutput(has_room);
}

void Engine::PostMarkers(size_t count) {
  for (; count > 0; --count) inbound.Post(Record::Event(Kind::kMarker));
}

}  // namespace nats_native
