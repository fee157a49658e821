#include "outbound/outbound_queue.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <cstdlib>
#include <new>
#include <utility>

namespace nats_native {

namespace {

// Large enough to make the system call cheap, small enough that reading is never put off for long.
constexpr uint32_t kRunBytes = 128 * 1024;

// A server that has accepted a CONNECT line accepts any of this length.
constexpr size_t kShortLine = 128;

const char* const kDisconnected = "connection disconnected";

Record FailedRead(double call, const Outcome& outcome) {
  return Record::Event(Kind::kStored, call, outcome.status, outcome.detail).WithText(outcome.text);
}

KeepAlive KeepAliveOf(const Command& command) {
  return {ToMillis(command.duration), Millis(command.limit), command.consumer, ToInteger(command.sequence)};
}

bool AwaitsOneAnswer(const Command& command) {
  if (command.op == Op::kPull) return command.call == 1;
  const bool publishes =
      command.op == Op::kPublish || command.op == Op::kPublishUnbuffered || command.op == Op::kAckText;
  return publishes && !command.reply.empty();
}

// What the server compares with its max_control_line.
size_t LineLength(int64_t sid, const Subscription& subscription) {
  return subscription.subject.size() + 1 + subscription.queue.size() + 1 + std::to_string(sid).size();
}

bool IsLineRefusal(std::string_view error) {
  constexpr std::string_view kRefusal = "maximum control line";
  const auto same = [](unsigned char given, unsigned char wanted) { return std::tolower(given) == wanted; };
  return std::search(error.begin(), error.end(), kRefusal.begin(), kRefusal.end(), same) != error.end();
}

}  // namespace

void OutboundQueue::Attach(Session& session) {
  HoldAndSleep();  // The last of what JS issued during the handshake.
  session_ = &session;
  ring_.Announce(Sleep::kAwake);
  longest_line_ = kShortLine;
  for (const auto& [sid, subscription] : subscriptions_) Subscribe(sid, subscription);
  DropWithdrawn();
  queue_.Splice(held_);
  held_count_ = 0;
}

// A request whose caller has had its timeout must not take effect later, so it is left behind.
// Nothing changes if memory runs out.
void OutboundQueue::DropWithdrawn() {
  if (withdrawn_.empty()) return;
  CommandQueue remaining(pool_);
  size_t count = 0;
  uint32_t dropped_bytes = 0;
  held_.ForEach([&](const Command& command) {
    if (command.op == Op::kPublish && withdrawn_.count(ToInteger(command.id)) > 0) {
      dropped_bytes += command.size;
    } else {
      remaining.Append(command.bytes);
      ++count;
    }
  });
  held_ = std::move(remaining);
  held_count_ = count;
  ring_.Retire(dropped_bytes);
  withdrawn_ = {};
}

// In a long outage, retries would otherwise fill the outbound limit with requests that will never be sent.
void OutboundQueue::Withdraw(int64_t request) {
  withdrawn_.insert(request);
  if (withdrawn_.size() * 4 >= held_count_) DropWithdrawn();
}

void OutboundQueue::Detach() {
  helpers_.Join();
  session_ = nullptr;
  pings_.clear();
  collapsed_.clear();
  sent_ = confirmed_ = 0;
}

template <typename Admit>
OutboundQueue::Run OutboundQueue::Fill(Admit admit) {
  Run run;
  uint32_t bytes = 0;
  while (const auto command = queue_.Pop()) {
    if (!admit(*command, bytes)) {
      queue_.PutBack(*command);
      break;
    }
    bytes += command->size;
    ++run.commands;
    run.published |= command->op == Op::kPublish;
    run.requests += AwaitsOneAnswer(*command) ? 1 : 0;
    // A payload that fills a run gets a write of its own anyway, so it is not copied into the buffer.
    std::optional<Block> block =
        command->body.size() >= kRunBytes ? queue_.TakeBlockOf(*command) : std::nullopt;
    Execute(*command, block);
  }
  if (run.commands == 0) return run;
  SendCollapsed();
  ring_.Retire(bytes);
  return run;
}

OutboundQueue::Run OutboundQueue::FillRun() {
  return Fill([](const Command& /*next*/, uint32_t bytes) { return bytes < kRunBytes; });
}

OutboundQueue::Run OutboundQueue::FillShortRun() {
  return Fill([](const Command& next, uint32_t bytes) {
    const bool blocks = next.op == Op::kAckSync || next.op == Op::kRequestSync || next.op == Op::kGetMessage;
    return !blocks && bytes + next.size <= kRunBytes;
  });
}

void OutboundQueue::Execute(const Command& command, std::optional<Block>& block) {
  if (command.op == Op::kAckCumulative) return Collapse(command);
  SendCollapsed();
  if (command.op != Op::kWorking) leases_.Close(command.lease);

  switch (command.op) {
    case Op::kPublish:
    case Op::kPublishAtMostOnce:
    case Op::kAckText:
      return Sent(session_->Publish(command, block), command.subject);
    case Op::kPull:
      if (const auto puller = subscriptions_.find(ToInteger(command.id)); puller != subscriptions_.end()) {
        puller->second.requested = command.call;
        if (puller->second.terms_follow_pulls) puller->second.keep_alive = KeepAliveOf(command);
      }
      [[fallthrough]];
    case Op::kPublishUnbuffered:
      session_->Publish(command, block);
      return;
    case Op::kSubscribe: {
      const KeepAlive terms = KeepAliveOf(command);
      Subscription& added = subscriptions_[ToInteger(command.id)];
      added = {std::string(command.subject), std::string(command.reply), terms, terms.interval.count() == 0,
               Counted<&LiveCounts::subscriptions>()};
      return Subscribe(ToInteger(command.id), added);
    }
    case Op::kUnsubscribe: {
      // JS counts towards a maximum itself, and unsubscribes outright when it is reached.
      const int64_t max = command.limit;
      if (max == 0) subscriptions_.erase(ToInteger(command.id));
      if (max <= INT_MAX) session_->Unsubscribe(ToInteger(command.id), static_cast<int>(max));
      return;
    }
    case Op::kPing:
      return Ping(command.call);
    case Op::kGetMessage:
      return StartGetMessage(command);
    case Op::kExtendKeepAlive:
      return ExtendKeepAlive(command);
    case Op::kReviewKeepAlive:
      return leases_.Review(ToInteger(command.id), std::strtoll(command.subject.data(), nullptr, 10),
                            Clock::now());
    case Op::kEndKeepAlive:
    case Op::kWithdrawRequest:
    case Op::kAckCumulative:
      return;
    case Op::kAck:
    case Op::kNak:
    case Op::kWorking:
    case Op::kTerm:
      return Sent(
          session_->Acknowledge(command.op, command.subject.data(), ToMillis(command.duration).count()),
          command.subject);
    case Op::kAckSync:
    case Op::kRequestSync:
      return StartSyncCall(command);
  }
}

// A server closes the connection for a line above its max_control_line, and names neither the limit nor the
// line. A subscription is sent again on each connection, so one that is too long must be found and ended.
// Each that is the longest so far goes between two pings: a refusal between their answers can only be for it.
void OutboundQueue::Subscribe(int64_t sid, const Subscription& subscription) {
  const size_t line = LineLength(sid, subscription);
  const char* const subject = subscription.subject.c_str();
  if (line <= longest_line_) return session_->Subscribe(sid, subject, subscription.queue.c_str());
  longest_line_ = line;
  session_->SubscribeBetweenPings(sid, subject, subscription.queue.c_str());
  pings_.push_back({0, sent_});
  pings_.push_back({0, sent_, line});
}

void OutboundQueue::EndSubscriptionsFrom(size_t line) {
  for (auto entry = subscriptions_.begin(); entry != subscriptions_.end();) {
    const size_t length = LineLength(entry->first, entry->second);
    if (length < line) {
      ++entry;
      continue;
    }
    inbound_.Post(
        Record::Event(Kind::kTooLong, static_cast<double>(entry->first), static_cast<double>(length)));
    entry = subscriptions_.erase(entry);
  }
}

void OutboundQueue::ExtendKeepAlive(const Command& command) {
  const KeepAlive terms = KeepAliveOf(command);
  if (terms.owner == 0 || terms.interval.count() == 0) return;
  leases_.Extend(terms, Clock::now());
  for (auto& [sid, subscription] : subscriptions_) {
    if (subscription.keep_alive.owner == terms.owner) subscription.keep_alive.interval = terms.interval;
  }
}

void OutboundQueue::Sent(const Outcome& outcome, std::string_view subject) {
  if (outcome.ok()) {
    ++sent_;
    return;
  }
  const std::string text = "a message to '" + std::string(subject) + "' was not sent: " + outcome.text;
  inbound_.Post(Record::Event(Kind::kRefused, 0, outcome.status).WithText(text));
}

// Under AckPolicy.All an ack settles every lower sequence, so of adjacent acks only the highest need go.
void OutboundQueue::Collapse(const Command& ack) {
  const auto found = std::find_if(collapsed_.begin(), collapsed_.end(),
                                  [&](const CumulativeAck& other) { return other.consumer == ack.consumer; });
  if (found == collapsed_.end()) {
    collapsed_.push_back({ack.consumer, ack.sequence, ack.lease, std::string(ack.subject)});
  } else if (ack.sequence >= found->sequence) {
    leases_.Close(std::exchange(found->lease, ack.lease));
    found->sequence = ack.sequence;
    found->subject = ack.subject;
  } else {
    leases_.Close(ack.lease);
  }
}

void OutboundQueue::SendCollapsed() {
  for (const CumulativeAck& ack : collapsed_) {
    leases_.CloseThrough(ack.lease);
    Sent(session_->Acknowledge(Op::kAck, ack.subject.c_str()), ack.subject);
  }
  collapsed_.clear();
}

// Every earlier command is in the session's buffer by now, so what a helper adds comes after them.
void OutboundQueue::StartSyncCall(const Command& command) {
  const auto method = command.op == Op::kAckSync ? &Session::AckSync : &Session::Request;
  const auto job = [this, session = session_, method, subject = std::string(command.subject),
                    call = command.call, timeout = ToMillis(command.duration)] {
    rendezvous_.Complete(call, UnlessOutOfMemory([&] { return (session->*method)(subject, timeout); }));
  };
  sync_call_ = command.call;
  sync_refusal_ = "Permissions Violation for Publish to \"" + std::string(command.subject) + '"';
  if (!helpers_.Run(job)) rendezvous_.Complete(command.call, {NATS_SYS_ERROR, 0, "cannot start a thread"});
}

void OutboundQueue::OnServerError(std::string_view text) {
  if (!pings_.empty() && pings_.front().line > 0 && IsLineRefusal(text))
    EndSubscriptionsFrom(pings_.front().line);
  // cnats does not connect an -ERR with the request that caused it, and JS is blocked and cannot.
  if (sync_refusal_.empty() || text.find(sync_refusal_) == std::string_view::npos) return;
  rendezvous_.Complete(sync_call_, {NATS_NOT_PERMITTED, 0, std::exchange(sync_refusal_, {})});
}

void OutboundQueue::StartGetMessage(const Command& command) {
  const Session::StoredQuery query{std::string(command.reply), std::string(command.subject),
                                   static_cast<uint64_t>(ToInteger(command.sequence)),
                                   std::string(command.body)};
  const auto job = [this, session = session_, query, call = command.call,
                    timeout = ToMillis(command.duration)] {
    const Outcome outcome = UnlessOutOfMemory([&] {
      return session->GetMessage(query, timeout, [&](Record& message) {
        message.kind = Kind::kStored;
        message.id = call;
        inbound_.Post(message);
      });
    });
    if (!outcome.ok()) inbound_.PostWhenPossible(FailedRead(call, outcome));
  };
  if (!helpers_.Run(job))
    inbound_.Post(FailedRead(command.call, {NATS_SYS_ERROR, 0, "cannot start a thread"}));
}

bool OutboundQueue::HoldAndSleep() {
  ring_.Announce(Sleep::kAwake);
  inbound_.WhenPossible([this] { Collect(); });
  while (const auto command = queue_.Pop()) {
    try {
      Hold(*command);
    } catch (const std::bad_alloc&) {
      // An ack must get back to JS. A publish is better refused than left to stall everything behind it.
      inbound_.WhenPossible([&] {
        if (command->op != Op::kPublish) return Hold(*command);
        Sent(OutOfMemory(), command->subject);
        ring_.Retire(command->size);
      });
    }
  }
  return ring_.Announce(Sleep::kAsleep);
}

void OutboundQueue::Hold(const Command& command) {
  if (command.op == Op::kPublishUnbuffered || command.op == Op::kPublishAtMostOnce ||
      command.op == Op::kPull || command.op == Op::kReviewKeepAlive) {
    // Dropped: whoever sent it starts afresh on the next connection.
  } else if (command.op == Op::kEndKeepAlive) {
    leases_.Close(command.lease);
  } else if (command.op == Op::kExtendKeepAlive) {
    ExtendKeepAlive(command);
  } else if (command.op == Op::kWithdrawRequest) {
    Withdraw(ToInteger(command.id));
  } else if (command.op == Op::kRequestSync) {
    rendezvous_.Complete(command.call, {NATS_CONNECTION_DISCONNECTED, 0, kDisconnected});
  } else if (command.op == Op::kGetMessage) {
    inbound_.Post(FailedRead(command.call, {NATS_CONNECTION_DISCONNECTED, 0, kDisconnected}));
  } else if (command.is_ack()) {
    // Only JS can find out, after the reconnect, whether the ack's stream is still the same one.
    inbound_.Post(Record::Event(Kind::kReturned).WithData(command.bytes));
    if (command.op == Op::kAckSync) {
      rendezvous_.Complete(command.call, {NATS_CONNECTION_DISCONNECTED, 0, kDisconnected});
    }
  } else {
    held_.Append(command.bytes);
    ++held_count_;
    return;
  }
  ring_.Retire(command.size);
}

OutboundQueue::Unsent OutboundQueue::Discard() {
  inbound_.WhenPossible([this] { Collect(); });
  Unsent unsent;
  for (CommandQueue* queue : {&held_, &queue_}) {
    while (const auto command = queue->Pop()) {
      if (command->is_ack() && command->op != Op::kWorking) unsent.acks += 1;
      // A request has its own way to tell its caller.
      if (command->op == Op::kPublish && !(command->duration > 0)) unsent.publishes += 1;
      if (command->op == Op::kPublishAtMostOnce) unsent.publishes += 1;
    }
  }
  withdrawn_.clear();
  return unsent;
}

void OutboundQueue::Ping(double id) {
  session_->Ping();
  pings_.push_back({id, sent_});
}

void OutboundQueue::OnPong() {
  if (pings_.empty()) return;
  const SentPing ping = pings_.front();
  pings_.pop_front();
  confirmed_ = ping.sent;
  if (ping.id != 0) inbound_.Post(Record::Event(Kind::kPong, ping.id));
}

}  // namespace nats_native
