#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "cnats/session.h"
#include "inbound/inbound_queue.h"
#include "io/helpers.h"
#include "io/pace.h"
#include "io/rendezvous.h"
#include "io/subscriptions.h"
#include "outbound/command_queue.h"
#include "outbound/leases.h"
#include "outbound/ring.h"

namespace nats_native {

// Carries out JS's commands in order, and keeps those that must wait for a connection. Guarded by the
// handover's lock while there is a session, and otherwise the I/O thread's.
class OutboundQueue {
 public:
  using Run = Pace::Run;

  struct Unsent {
    double acks = 0;
    double publishes = 0;
  };

  OutboundQueue(BlockPool& pool, Ring& ring, InboundQueue& inbound, Subscriptions& subscriptions,
                Leases& leases, Rendezvous& rendezvous)
      : pool_(pool),
        ring_(ring),
        inbound_(inbound),
        subscriptions_(subscriptions),
        leases_(leases),
        rendezvous_(rendezvous) {}

  // Subscribes again, and puts what was held back in line.
  void Attach(Session& session);

  // Call after closing the session, and before destroying it.
  void Detach();

  // Takes what JS has issued.
  void Collect() { ring_.Drain(queue_); }
  bool empty() const { return queue_.empty(); }

  // Turns one run of collected commands into bytes in the session's buffer.
  Run FillRun();

  // The same for the JS thread: it stops before much copying, and before a command that needs a helper.
  Run FillShortRun();

  // Whether a helper may be using the session.
  bool has_blocking_calls() { return helpers_.busy(); }

  // While there is no session: returns acks to JS, drops what only the last session could use, holds the
  // rest. Then asks JS to ring for the next command. False if one has come already.
  bool HoldAndSleep();

  // Counts and forgets every command that is left.
  Unsent Discard();

  // An `id` of zero is the engine's own.
  void Ping(double id);
  void OnPong();
  void OnServerError(std::string_view text);
  bool awaits_pong() const { return !pings_.empty(); }

  // Acks and publishes of this session that no PONG has followed yet.
  uint64_t unconfirmed() const { return sent_ - confirmed_; }

 private:
  struct SentPing {
    double id;
    uint64_t sent;
    size_t line = 0;  // The length of the SUB line, if that is all that lies between this ping and the last.
  };
  struct CumulativeAck {
    uint32_t consumer;
    double sequence;
    uint32_t lease;
    std::string subject;
  };

  template <typename Admit>
  Run Fill(Admit admit);
  void Hold(const Command& command);
  void DropWithdrawn();
  void Withdraw(int64_t request);
  void Execute(const Command& command, std::optional<Block>& block);
  void Subscribe(int64_t sid, const Subscription& subscription);
  void EndSubscriptionsFrom(size_t line);
  void ExtendKeepAlive(const Command& command);
  void Sent(const Outcome& outcome, std::string_view subject);
  void Collapse(const Command& ack);
  void SendCollapsed();
  void StartSyncCall(const Command& command);
  void StartGetMessage(const Command& command);

  BlockPool& pool_;
  Ring& ring_;
  InboundQueue& inbound_;
  Subscriptions& subscriptions_;
  Leases& leases_;
  Rendezvous& rendezvous_;
  Session* session_ = nullptr;
  Helpers helpers_;

  CommandQueue queue_{pool_};
  CommandQueue held_{pool_};
  size_t held_count_ = 0;
  std::unordered_set<int64_t> withdrawn_;  // held requests whose callers have given up
  std::vector<CumulativeAck> collapsed_;
  std::deque<SentPing> pings_;
  size_t longest_line_ = 0;  // of this session's subscriptions
  uint32_t sync_call_ = 0;
  std::string sync_refusal_;  // How the server would refuse that call.
  uint64_t sent_ = 0;
  uint64_t confirmed_ = 0;
};

}  // namespace nats_native
