#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "cnats/session.h"
#include "inbox.h"
#include "leases.h"
#include "live.h"
#include "orders.h"
#include "outbox.h"
#include "poller.h"
#include "reception.h"
#include "rendezvous.h"
#include "ring.h"
#include "settings.h"
#include "subscriptions.h"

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

  // Sends what is queued, for at most `patience`, then ends the thread.
  void Stop(Millis patience);
  void Join();

  Clock::duration silence() const { return Clock::now() - heard_.load(std::memory_order_relaxed); }

  const Poller poller;
  Mailbox mailbox{poller};
  Ring ring;
  Inbox inbox;
  Rendezvous rendezvous;

 private:
  void Run();
  std::optional<DialSettings> AwaitDial();
  Outcome Attempt(const DialSettings& dial, double& unconfirmed);
  Outcome Serve(Session& session);
  Outcome Receive(Session& session, bool& more);
  bool PingIfDue(Time now);

  void OnMessage(Record& message) override { reception_.Accept(message); }
  void OnEvent(const Record& event) override { overrun_ |= !inbox.OfferEvent(event); }
  void OnPong() override;

  const EngineSettings settings_;
  Subscriptions subscriptions_;
  Leases leases_;
  Reception reception_{inbox, subscriptions_, leases_};
  Outbox outbox_{ring, inbox, subscriptions_, leases_, rendezvous};
  Time next_ping_ = kNever;
  size_t pings_out_ = 0;
  bool overrun_ = false;  // The inbox has refused an event, so this connection must end.
  std::atomic<Time> heard_{Clock::now()};

  Counted<&LiveCounts::engines> counted_;
  std::mutex join_mutex_;
  std::thread thread_;
};

}  // namespace nats_native
