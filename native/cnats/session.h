#pragma once

#include <nats.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cnats/outcome.h"
#include "cnats/tls.h"
#include "inbound/record.h"
#include "io/poller.h"
#include "io/relay.h"
#include "io/settings.h"
#include "outbound/command.h"
#include "util/block.h"
#include "util/live.h"

namespace nats_native {

// What a session asks while it connects, on the I/O thread. A false or empty answer gives up.
class Handshake {
 public:
  virtual natsStatus AwaitSocket(Socket socket, Poller::Events wanted, Time until) = 0;
  virtual bool AwaitRelay() = 0;  // May return early. JS keeps the timeout.
  virtual bool Greet(std::string_view info, std::optional<TlsSettings>& upgrade) = 0;
  virtual void Challenge(const Peer& peer) = 0;
  // Gives the answer to Challenge() if it has come, and else waits for it or for the socket.
  virtual bool AwaitIntroduction(Socket socket, std::optional<std::string>& lines) = 0;
  virtual ~Handshake() = default;
};

// What a session hears, on the thread that calls Read().
class Listener {
 public:
  virtual void OnMessage(Record& message) = 0;
  virtual void OnPong() = 0;
  virtual void OnEvent(const Record& event) = 0;
  virtual ~Listener() = default;
};

// One cnats connection, from its handshake to its end. It never reconnects: JS dials a new one.
//
// cnats runs in its event-loop mode, so it starts no reader or flusher and never waits for the socket. The
// holder of the handover's lock makes every call but the blocking ones, and is the only one to touch the
// socket. The blocking ones meet it under cnats's connection lock, and end before the session is destroyed.
class Session {
 public:
  // With a `relay`, the session has no socket.
  Session(Listener& listener, const Poller& poller, BlockPool& pool, Relay* relay);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Says that this thread calls Write() after it adds to the buffer, so that no one need be woken for that.
  static void DriveFromThisThread();

  Outcome Connect(const DialSettings& settings, Handshake& handshake);

  // Discards what is buffered and ends the blocking calls. The listener and poller are not used afterwards.
  void Close();

  Socket socket() const { return socket_; }

  // Parses what one read gives. `more` says that another may give more without a wait.
  Outcome Read(bool& more);

  // Writes as much of the buffer as the socket takes.
  Outcome Write();
  size_t unwritten() const;

  // Gives back the room that a long run took. cnats's buffers only ever grow.
  void Trim();

  // Adds to the buffer. Given the block that holds only this command and has room for a line's end, it may
  // take that, and send the payload from there. After a success, `command` must not be read.
  Outcome Publish(const Command& command, std::optional<Block>& block);

  // Each of the following adds to the buffer.
  Outcome Acknowledge(Op op, const char* subject, int64_t delay = 0);
  void Subscribe(int64_t sid, const char* subject, const char* queue);
  void SubscribeBetweenPings(int64_t sid, const char* subject, const char* queue);
  void Unsubscribe(int64_t sid, int max);
  void Ping();
  void Pong();

  // Each of the following waits for the server, on a helper thread.
  Outcome AckSync(const std::string& subject, Millis timeout);
  Outcome Request(const std::string& subject, Millis timeout);  // The reply is the outcome's text.
  struct StoredQuery {
    std::string prefix;
    std::string stream;
    uint64_t sequence;
    std::string subject;  // escaped for JSON; used when `sequence` is zero
  };
  Outcome GetMessage(const StoredQuery& query, Millis timeout, const std::function<void(Record&)>& found);

 private:
  struct Glue;

  // A large publish, which is written from its own block once the buffer is written up to `position`.
  struct Frame {
    Block block;
    std::string_view unwritten;
    size_t position;
  };

  Outcome Buffer(const Command& command, const char* payload);

  std::unique_ptr<Glue> glue_;
  natsConnection* connection_ = nullptr;
  Socket socket_ = kNoSocket;
  size_t written_ = 0;
  std::optional<Frame> frame_;
  std::optional<Counted<&LiveCounts::buffer_bytes>> grown_;
  Counted<&LiveCounts::sessions> counted_;
};

}  // namespace nats_native
