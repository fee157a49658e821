#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "io/poller.h"
#include "util/block.h"

namespace nats_native {

// Stands in for the socket when JS owns the byte stream, as with WebSocket: a queue of bytes each way. The JS
// thread is at one end and the session at the other. `mutex_` guards all of it, and is held for no more than
// the copy of one read.
class Relay {
 public:
  // `wake_js` asks for a call of TakeOutput() on the JS thread, and must not block.
  Relay(const Poller& poller, BlockPool& pool, std::function<void()> wake_js)
      : poller_(poller), pool_(pool), wake_js_(std::move(wake_js)) {}

  // JS thread: begins a new stream, while there is no session.
  void Open();

  // JS thread: adds what the server sent. False if JS should stop reading until it is next woken. The caller
  // sees to it that the bytes are read.
  bool Feed(std::string_view bytes);
  uint64_t unread();

  // Any thread: nothing more will be fed or taken. The session ends once it has read what is left.
  void End();

  // JS thread: TakeOutput() is about to be called, so JS need not be woken for it.
  void ClaimWakeUp();

  // JS thread: answers a wake-up. Takes what is to be sent, unless the stream has no room for it.
  std::deque<Block> TakeOutput(bool has_room);

  // JS thread: true if bytes that were fed have yet to become records. The marker is then due after them.
  bool DeferMarker();

  // The session's end. Read() and Write() give the number of bytes moved, and Read() nothing at the end.
  std::optional<size_t> Read(char* buffer, size_t capacity);
  size_t Write(std::string_view bytes);
  bool readable();
  bool ended();

  // What was read has become records; or the session has ended. Each gives the number of markers now due.
  size_t OnParsed();
  size_t Close();

  // Wakes JS. False if it has yet to answer the last wake-up.
  bool WakeJs();

 private:
  const Poller& poller_;
  BlockPool& pool_;
  const std::function<void()> wake_js_;
  std::mutex mutex_;
  std::deque<Block> input_;
  size_t offset_ = 0;  // into the first block of input
  uint64_t fed_ = 0;
  uint64_t read_ = 0;
  std::optional<uint64_t> parsed_;  // Unset during the handshake, for which no marker waits.
  std::deque<uint64_t> markers_;    // What had been fed when each was asked for.
  std::deque<Block> output_;
  size_t output_bytes_ = 0;
  bool paused_ = false;
  bool ended_ = true;
  bool js_awake_ = false;
};

}  // namespace nats_native
