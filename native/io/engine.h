#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "cnats/session.h"
#include "inbound/inbound_queue.h"
#include "inbound/inbound_router.h"
#include "io/orders.h"
#include "io/poller.h"
#include "io/rendezvous.h"
#include "io/settings.h"
#include "io/subscriptions.h"
#include "outbound/leases.h"
#include "outbound/outbound_queue.h"
#include "outbound/ring.h"
#include "util/live.h"

namespace nats_native {

// The I/O thread of one NatsConnection, which outlasts its sessions. It waits in the poller and nowhere else,
// so Stop() is always prompt.
//
// The public members are safe from any thread. The private ones belong to the I/O thread, but for `heard_`.
class Engine final : private Listener {
 public:
  // `ring_memory` and whatever `wake_js` uses must last until Join() has returned.
  Engine(const EngineSettings& settings, char* ring_memory, std::function<void()> wake_js);
  ~Engine() override;

  // Sends what is queued, for at most `timeout`, then ends the thread.
  void Stop(Millis timeout);
  void Join();

  Clock::duration silence() const { return Clock::now() - heard_.load(std::memory_order_relaxed); }

  const Poller poller;
  Mailbox mailbox{poller};
  Ring ring;
  InboundQueue inbound;
  Rendezvous rendezvous;

 private:
  void Run();
  std::optional<DialSettings> AwaitDial();
  Outcome Attempt(const DialSettings& dial, double& unconfirmed);
  Outcome Serve(Session& session);
  Outcome Receive(Session& session, bool& more);
  bool PingIfDue(Time now);

  void OnMessage(Record& message) override { router_.Accept(message); }
  void OnEvent(const Record& event) override { overrun_ |= !inbound.OfferEvent(event); }
  void OnPong() override;

  const EngineSettings settings_;
  Subscriptions subscriptions_;
  Leases leases_;
  InboundRouter router_{inbound, subscriptions_, leases_};
  OutboundQueue outbound_{ring, inbound, subscriptions_, leases_, rendezvous};
  Time next_ping_ = kNever;
  size_t pings_out_ = 0;
  bool overrun_ = false;  // The inbound has refused an event, so this connection must end.
  std::atomic<Time> heard_{Clock::now()};

  Counted<&LiveCounts::engines> counted_;
  std::mutex join_mutex_;
  std::thread thread_;
};

}  // namespace nats_native
