// The ring between two C++ threads, because ThreadSanitizer cannot see what JS writes. The writer follows
// lib/bridge/ring.ts. Every command must arrive once, whole and in order, and no wake-up may be lost.
#include "outbound/ring.h"

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "io/poller.h"

namespace nats_native {
namespace {

constexpr uint32_t kCommands = 100'000;
constexpr uint32_t kRingSize = Number(Size::kRing);

void Expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "ring test: expected %s\n", what);
  std::_Exit(1);
}

std::string BodyOf(uint32_t index) {
  return std::string(index % 3001 == 0 ? 40'000 : index * 7919 % 700, static_cast<char>(index));
}

class Writer {
 public:
  Writer(char* memory, Ring& ring, const Poller& poller) : memory_(memory), ring_(ring), poller_(poller) {}

  void Write(uint32_t index) {
    const std::string body = BodyOf(index);
    char head[sizeof(CommandHeader) + 2] = {};
    const auto length = static_cast<uint32_t>(body.size());
    const uint32_t size = (sizeof(head) + length + 7) & ~7U;
    const CommandHeader header{size, Op::kPublish, 0, 0, 0, index, 0, 0, 0, length};
    std::memcpy(head, &header, sizeof(header));
    if (size > 4096) {
      ring_.Spill({head, sizeof(head)}, body);
    } else {
      const uint32_t at = Reserve(size);
      std::memcpy(Bytes(at), head, sizeof(head));
      std::memcpy(Bytes(at) + sizeof(head), body.data(), length);
      Word(Control::kHead) = head_ = at + size;
    }
    if (Word(Control::kSleep) != Number(Sleep::kAsleep)) return;
    Word(Control::kSleep) = Number(Sleep::kAwake);
    poller_.Wake();
  }

  int wraps = 0;
  std::atomic<int> spills{0};

 private:
  uint32_t Reserve(uint32_t size) {
    for (;; ++spills) {
      const uint32_t tail = Word(Control::kTail);
      if (head_ + size + 8 <= (tail > head_ ? tail : kRingSize)) return head_;
      if (tail <= head_ && size + 8 <= tail) {
        std::memset(Bytes(head_), 0, 4);
        ++wraps;
        return 0;
      }
      ring_.Spill({}, {});
    }
  }
  char* Bytes(uint32_t at) const { return memory_ + Number(Size::kControl) + at; }
  std::atomic<uint32_t>& Word(Control word) const {
    return reinterpret_cast<std::atomic<uint32_t>*>(memory_)[Number(word)];
  }

  char* memory_;
  Ring& ring_;
  const Poller& poller_;
  uint32_t head_ = 0;
};

void Run() {
  std::vector<char> memory(Ring::kBytes);
  Ring ring(memory.data());
  const Poller poller;
  Writer writer(memory.data(), ring, poller);
  std::atomic<uint32_t> read{0};

  std::thread reader([&] {
    while (writer.spills.load(std::memory_order_relaxed) == 0) std::this_thread::yield();
    CommandQueue queue;
    for (uint32_t next = 0; next < kCommands;) {
      const Time deadline = Clock::now() + Millis(30'000);
      if (ring.Announce(Sleep::kAsleep)) poller.Wait(kNoSocket, {}, deadline);
      Expect(Clock::now() < deadline, "a wake-up");
      ring.Announce(Sleep::kAwake);
      ring.Drain(queue);
      for (; const auto command = queue.Pop(); ++next) {
        Expect(command->extra == next && command->body == BodyOf(next), "the next command, whole");
      }
      read.store(next, std::memory_order_relaxed);
    }
  });

  std::minstd_rand random(1);
  for (uint32_t index = 0; index < kCommands; ++index) {
    writer.Write(index);
    // A pause leaves the reader asleep, with no later command to make up for a lost wake-up.
    if (writer.spills == 0 || random() % 500 != 0) continue;
    while (read.load(std::memory_order_relaxed) <= index) std::this_thread::yield();
  }
  reader.join();
  Expect(writer.wraps > 10, "the ring to have wrapped");
  std::printf("ring test: %u commands, %d wraps, %d spills\n", kCommands, writer.wraps, writer.spills.load());
}

}  // namespace
}  // namespace nats_native

int main() { nats_native::Run(); }
