#include "io/engine.h"

#include <algorithm>
#include <utility>

#include "cnats/library.h"
#include "io/dialer.h"
#include "util/bursts.h"

#ifndef _WIN32
#include <pthread.h>

#include <csignal>
#endif

namespace nats_native {

namespace {

// Reads in a row before writes get their turn.
constexpr int kMaxReads = 4;

// How far past the inbound limit the socket is read for an answer that JS cannot wait for in any other way. A
// server holds 64 MiB for a client at most, and the kernels the rest.
constexpr size_t kReadAhead = size_t{80} << 20U;

// On a relayed stream, the parts of a ping interval in each of which JS must have run. After four, it has
// looked at its socket at least one part after it sent the ping.
constexpr int kRelayPingSteps = 4;

// How often the server gets a PONG while its PINGs may be among what is unread. A server does not announce
// its ping_interval, so this is well below any that is in use.
constexpr Millis kPongInterval(100);

void PrepareThread() {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "nats-native");
#endif
#ifndef _WIN32
  // OpenSSL writes without MSG_NOSIGNAL, and SIGPIPE is fatal once a program has removed its listener for it.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
#endif
}

}  // namespace

Engine::Engine(const EngineSettings& settings, char* ring_memory, const std::function<void(Wake)>& wake_js)
    : ring(ring_memory, pool),
      inbound(
          pool, settings.inbound_limit, [wake_js] { wake_js(Wake::kRecords); }, [this] { poller.Wake(); }),
      relay(poller, pool, [wake_js] { wake_js(Wake::kRelay); }),
      settings_(settings),
      thread_([this] { Run(); }) {}

Engine::~Engine() {
  StopWithoutJs(Millis(0));
  Join();
}

void Engine::Stop(Millis timeout) {
  const Time deadline = Clock::now() + timeout;
  mailbox.Send([&](Orders& orders) { orders.close_by = std::min(orders.close_by, deadline); });
}

void Engine::StopWithoutJs(Millis timeout) {
  Stop(timeout);
  relay.End();
  inbound.Abandon();
}

void Engine::Join() {
  const std::lock_guard lock(join_mutex_);
  if (thread_.joinable()) thread_.join();
}

void Engine::Run() {
  const Counted<&LiveCounts::threads> counted;
  PrepareThread();
  Session::DriveFromThisThread();
  double unconfirmed = 0;
  while (const auto dial = AwaitDial()) {
    const Outcome outcome = Attempt(*dial, unconfirmed);
    inbound.PostWhenPossible(
        Record::Event(Kind::kDown, 0, outcome.status, 0, unconfirmed).WithText(outcome.text));
    if (!mailbox.closing()) unconfirmed = 0;
  }
  const OutboundQueue::Unsent unsent = outbound_.Discard();
  leases_.Clear();
  subscriptions_.clear();
  inbound.PostWhenPossible(Record::Event(Kind::kClosed, 0, unsent.acks, unsent.publishes, unconfirmed));
  ReleaseThreadMemory();
}

std::optional<DialSettings> Engine::AwaitDial() {
  for (;;) {
    // The dial is taken first, so that no command that JS issued before it is left unsorted.
    bool closing = false;
    auto dial = mailbox.Open([&](Orders& orders) {
      closing = orders.closing();
      return std::exchange(orders.dial, std::nullopt);
    });
    if (closing) {
      // JS waits for the end of every dial, even of one that never began.
      if (dial) inbound.PostWhenPossible(Record::Event(Kind::kDown, 0, NATS_CONNECTION_CLOSED));
      return std::nullopt;
    }
    const bool idle = outbound_.HoldAndSleep();
    if (dial) return dial;
    if (idle) poller.Wait(kNoSocket, {}, pool.Trim(Clock::now()));
  }
}

// One connection, from the dial to its end.
Outcome Engine::Attempt(const DialSettings& dial, double& unconfirmed) {
  Dialer dialer(inbound, mailbox, outbound_, poller);
  std::optional<Session> session;
  Handover::Lock lock = handover_.Acquire();
  Outcome outcome = UnlessOutOfMemory([&] {
    relayed_ = dial.relayed;
    Listener& listener = *this;
    session.emplace(listener, poller, pool, relayed_ ? &relay : nullptr);
    if (Outcome connected = session->Connect(dial, dialer); !connected.ok()) return connected;
    outbound_.Attach(*session);
    inbound.Post(Record::Event(Kind::kUp));
    return Serve(*session, lock);
  });
  idle_session_ = nullptr;
  paused_ = false;
  handover_.Reclaim();
  unconfirmed = static_cast<double>(outbound_.unconfirmed());
  if (session) session->Close();
  outbound_.Detach();
  leases_.Suspend();
  for (size_t due = relay.Close(); due > 0; --due) inbound.PostWhenPossible(Record::Event(Kind::kMarker));
  return outcome;
}

Outcome Engine::Serve(Session& session, Handover::Lock& lock) {
  pings_out_ = 0;
  heard_.store(Clock::now(), std::memory_order_relaxed);
  ping_steps_ = 0;
  next_ping_ = Clock::now() + ping_step();
  pace_ = {};
  failure_ = {};
  readable_ = true;  // TLS may have read past the handshake.
  bool blocked = false;
  leaving_ = false;

  for (;;) {
    if (!failure_.ok()) return failure_;
    const bool paused = readable_ && !MayRead();
    if (readable_ && !paused) {
      if (Outcome outcome = Receive(session); !outcome.ok()) return outcome;
    }
    paused_ = paused;
    paused_since_ping_ |= paused;

    // Commands from before the order to leave still go out; later ones are for the next connection, unless
    // there is to be none.
    const auto [leave_by, closes] =
        mailbox.Open([](const Orders& orders) { return std::pair(orders.leave_by(), orders.closing()); });
    if (!leaving_ || closes != closing_) outbound_.Collect();
    leaving_ = leave_by != kNever;
    closing_ = closes;

    const Time now = Clock::now();
    // A stream that has ended may have a backlog left to read. Commands wait for the next connection
    // meanwhile.
    const bool ended = relayed_ && relay.ended();
    if (!blocked && !ended) {
      // Nothing is added while the socket is full: it would only pile up behind a stalled server.
      pace_.OnRun(outbound_.FillRun(), now);
      if (now >= leases_.next_renewal()) leases_.Renew(session, inbound, now);
    }
    const Time next_pong = paused && !blocked ? PongIfDue(session, now) : kNever;
    if (!PingIfDue(now)) return {NATS_STALE_CONNECTION, 0, "the server did not answer pings"};
    if (leaving_ && outbound_.empty() && outbound_.unconfirmed() > 0 && !outbound_.awaits_pong())
      outbound_.Ping(0);

    if (Outcome outcome = Send(session); !outcome.ok()) return outcome;
    blocked = ended || session.unwritten() > 0;
    if (leaving_ && (now >= leave_by || (outbound_.empty() && outbound_.unconfirmed() == 0 && !blocked)))
      return {};

    const Time next_trim = pool.Trim(now);
    Time until = std::min({next_ping_, next_pong, next_trim, leave_by,
                           blocked ? kNever : leases_.next_renewal(), bursts.Check(now)});
    bool listens = true;
    // A helper takes cnats's lock, for which JS must not wait, and its caller may be blocked until it is
    // answered.
    const bool shared = !blocked && !leaving_ && !paused && !outbound_.has_blocking_calls();
    if (!shared) handover_.Reclaim();
    if ((readable_ && (!paused || (leaving_ && MayRead()))) || (!blocked && !outbound_.empty())) {
      until = now;
    } else if (!blocked && !leaving_) {
      if (cork_asked_.exchange(false)) pace_.Cork(now);
      const Pace::Rest rest = pace_.RestFrom(Clock::now());
      if (rest.sleep == Sleep::kAsleep && next_trim == kNever) session.Trim();
      listens = rest.listens;
      until = ring.Announce(sleep_ = rest.sleep) ? std::min(until, rest.until) : now;
      if (shared) idle_session_ = &session;
    }
    // A poll reports a socket that has failed whatever it is asked, and would not wait.
    const Socket socket = paused && !blocked ? kNoSocket : session.socket();
    const bool has_input = handover_.Wait(lock, poller, socket, {listens && !paused, blocked}, until);
    readable_ |= has_input || (relayed_ && relay.readable());
    idle_session_ = nullptr;
    ring.Announce(Sleep::kAwake);
  }
}

// At the inbound limit the socket is left unread, so that TCP holds the server back and nothing is lost here.
// Writing goes on. Whoever waits for an answer waits for JS to make room, but for three cases: JS cannot do
// so while it is blocked in a call, a reconnect has a deadline, and a close has no more use for the messages.
bool Engine::MayRead() {
  if (closing_ || inbound.HasRoom()) return true;
  const uint32_t call = rendezvous.awaited;
  if ((call != 0 || leaving_) && inbound.HasRoom(kReadAhead)) return true;
  if (call == 0) return false;
  rendezvous.Complete(call,
                      {NATS_SLOW_CONSUMER, 0, "the answer is behind too many unread messages to block for"});
  return false;
}

Outcome Engine::Receive(Session& session) {
  Outcome outcome;
  readable_ = true;
  for (int reads = 0; readable_ && outcome.ok() && reads < kMaxReads && MayRead(); ++reads) {
    outcome = session.Read(readable_);
    inbound.Notify();  // Once per read, not per message.
  }
  if (relayed_) PostMarkers(relay.OnParsed());
  const Time now = Clock::now();
  heard_.store(now, std::memory_order_relaxed);
  pace_.OnRead(std::exchange(messages_read_, 0), router_.TakeOnTheirWay(), readable_, now);
  handover_.SetDenseUntil(pace_.dense_until(), now);
  return outcome;
}

Outcome Engine::Send(Session& session) {
  Outcome outcome = session.Write();
  if (outcome.ok()) return outcome;
  // Read what has arrived before giving up: the server may have said why it closed.
  for (bool more = true; more && inbound.HasRoom(kReadAhead);) {
    if (!session.Read(more).ok() || Discards()) break;
  }
  inbound.Notify();
  return outcome;
}

Clock::duration Engine::ping_step() const {
  return Clock::duration(settings_.ping_interval) / (relayed_ ? kRelayPingSteps : 1);
}

// False if the connection is stale.
bool Engine::PingIfDue(Time now) {
  if (now < next_ping_) return true;
  next_ping_ = now + ping_step();
  if (relayed_) {
    // While JS is blocked no ping leaves and no answer comes, which says nothing about the server.
    if (pings_out_ == 0 || relay.WakeJs()) ++ping_steps_;
    if (ping_steps_ < kRelayPingSteps) return true;
    ping_steps_ = 0;
  }

  // The answers may be among what is unread.
  if (std::exchange(paused_since_ping_, false)) pings_out_ = 0;
  if (!paused_) inbound.Post(Record::Event(Kind::kPing, 0, static_cast<double>(pings_out_ + 1)));
  if (pings_out_ >= settings_.max_pings_out) {
    inbound.Post(Record::Event(Kind::kStale));
    return false;
  }
  ++pings_out_;
  outbound_.Ping(0);
  return true;
}

// Any PONG resets the server's count of unanswered pings. Returns when the next is due.
Time Engine::PongIfDue(Session& session, Time now) {
  if (now < next_pong_) return next_pong_;
  session.Pong();
  return next_pong_ = now + kPongInterval;
}

void Engine::OnMessage(Record& message) {
  ++messages_read_;
  if (!Discards()) router_.Accept(message);
}

void Engine::OnEvent(const Record& event) {
  if (!Discards()) inbound.Post(event);
  if (event.kind == Kind::kServerError) outbound_.OnServerError(event.subject);
}

void Engine::OnPong() {
  pings_out_ = 0;
  outbound_.OnPong();
}

}  // namespace nats_native
