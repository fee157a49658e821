#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "cnats/session.h"
#include "inbound/inbound_queue.h"
#include "inbound/inbound_router.h"
#include "io/handover.h"
#include "io/orders.h"
#include "io/pace.h"
#include "io/poller.h"
#include "io/relay.h"
#include "io/rendezvous.h"
#include "io/settings.h"
#include "io/subscriptions.h"
#include "outbound/leases.h"
#include "outbound/outbound_queue.h"
#include "outbound/ring.h"
#include "util/block.h"
#include "util/live.h"

namespace nats_native {

// The I/O thread of one NatsConnection, which outlasts its sessions. It waits in the poller and nowhere else,
// so Stop() is always prompt.
//
// The public members are safe from any thread, unless they name one. While there is a session the private
// ones are guarded by the handover's lock, and otherwise they belong to the I/O thread.
class Engine final : private Listener {
 public:
  // What JS is woken for.
  enum class Wake : uint8_t { kRecords, kRelay };

  struct Fed {
    bool delivers = false;  // The caller must deliver the records.
    bool full = false;      // JS should stop reading until it is woken for the relay.
    bool overrun = false;   // So much waited already that a stream which cannot stop must be given up.
  };

  // `ring_memory` and whatever `wake_js` uses must last until Join() has returned.
  Engine(const EngineSettings& settings, char* ring_memory, const std::function<void(Wake)>& wake_js);
  ~Engine() override;

  // Sends what is queued, for at most `timeout`, then ends the thread.
  void Stop(Millis timeout);
  void Join();

  // Stop(), for when JS will not run again, and so cannot relay what is queued.
  void StopWithoutJs(Millis timeout);

  // JS thread: a descriptor by which to watch the socket, if JS may read it from now on. The caller closes
  // it.
  Socket Borrow();
  bool lent() const { return handover_.lent(); }
  void GiveBack();

  // JS thread: reads a lent socket. True if the caller must deliver the records. FinishDelivery() follows.
  bool ReadInline();
  void FinishDelivery();

  // JS thread: there are commands in the ring. With `cork`, more will follow from the same run of handlers.
  void OnDoorbell(bool cork);

  // JS thread: the two directions of a relayed stream. `doorbell` stands for a call of OnDoorbell().
  Fed Feed(std::string_view bytes);
  std::deque<Block> TakeOutput(bool doorbell, bool has_room);

  // A server that is not being listened to is not silent.
  Clock::duration silence() const {
    return paused_ ? Clock::duration() : Clock::now() - heard_.load(std::memory_order_relaxed);
  }

  const Poller poller;
  BlockPool pool{[this] { poller.Wake(); }};  // Ahead of everything that holds a block.
  Mailbox mailbox{poller};
  Ring ring;
  InboundQueue inbound;
  Relay relay;
  Rendezvous rendezvous;

 private:
  void Run();
  std::optional<DialSettings> AwaitDial();
  Outcome Attempt(const DialSettings& dial, double& unconfirmed);
  Outcome Serve(Session& session, Handover::Lock& lock);
  bool MayRead();
  Outcome Receive(Session& session);
  Outcome Send(Session& session);
  bool ReceiveInline();
  bool WriteInline(bool after_delivery);
  template <typename Work>
  void InlineOrWake(Work work);
  void PostMarkers(size_t count);
  Clock::duration ping_step() const;
  bool PingIfDue(Time now);
  Time PongIfDue(Session& session, Time now);

  // JS has ended its subscriptions before it closes, and may not run again to take what arrives.
  bool Discards() { return closing_ && !inbound.HasRoom(); }
  void OnMessage(Record& message) override;
  void OnEvent(const Record& event) override;
  void OnPong() override;

  const EngineSettings settings_;
  Subscriptions subscriptions_;
  Leases leases_;
  InboundRouter router_{inbound, subscriptions_, leases_};
  OutboundQueue outbound_{pool, ring, inbound, subscriptions_, leases_, rendezvous};
  Handover handover_;
  Pace pace_;
  Session* idle_session_ = nullptr;  // Set while the I/O thread waits with nothing left to do.
  Sleep sleep_ = Sleep::kAsleep;     // How it waits then.
  Outcome failure_;                  // What the JS thread's read or write came to.
  bool relayed_ = false;
  bool readable_ = false;
  size_t messages_read_ = 0;
  Time next_ping_ = kNever;
  Time next_pong_{};
  int ping_steps_ = 0;
  size_t pings_out_ = 0;
  bool leaving_ = false;
  bool closing_ = false;
  bool paused_since_ping_ = false;
  std::atomic<bool> paused_{false};  // The socket is left unread, since the inbound queue is full.
  std::atomic<bool> cork_asked_{false};
  std::atomic<Time> heard_{Clock::now()};

  // JS thread only.
  bool corked_ = false;
  bool wants_checks_ = false;
  Time last_inline_read_{};
  Time inline_from_{};  // Until then, JS has had its share of the work on a relayed stream.

  Counted<&LiveCounts::engines> counted_;
  std::mutex join_mutex_;
  std::thread thread_;
};

}  // namespace nats_native
