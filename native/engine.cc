#include "engine.h"

#include <algorithm>
#include <utility>

#include "dialer.h"

#ifdef __linux__
#include <pthread.h>
#endif

namespace nats_native {

namespace {

// After a command, the thread dozes rather than sleeps for this long, so that JS need not ring for each of a
// run of acks. JS still rings, once its own run is over, for anything that someone is waiting on.
constexpr std::chrono::microseconds kDoze(100);

// Reads in a row before writes get their turn.
constexpr int kMaxReads = 4;

}  // namespace

Engine::Engine(const EngineSettings& settings, char* ring_memory, std::function<void()> wake_js)
    : ring(ring_memory),
      inbox(settings.inbound_limit, std::move(wake_js)),
      settings_(settings),
      thread_([this] { Run(); }) {}

Engine::~Engine() {
  Stop(Millis(0));
  Join();
}

void Engine::Stop(Millis patience) {
  const Time deadline = Clock::now() + patience;
  mailbox.Send([&](Orders& orders) { orders.close_by = std::min(orders.close_by, deadline); });
}

void Engine::Join() {
  const std::lock_guard lock(join_mutex_);
  if (thread_.joinable()) thread_.join();
}

void Engine::Run() {
  const Counted<&LiveCounts::threads> counted;
#ifdef __linux__
  pthread_setname_np(pthread_self(), "nats-native");
#endif
  uint64_t unconfirmed = 0;
  while (const auto dial = AwaitDial()) {
    Dialer dialer(inbox, mailbox, poller);
    Session session(*this, poller);
    Outcome outcome = session.Connect(*dial, dialer);
    if (outcome.ok()) {
      outbox_.Attach(session);
      inbox.Post(Record::Event(Kind::kUp));
      outcome = Serve(session);
      if (mailbox.closing()) unconfirmed = outbox_.unconfirmed();
    }
    session.Close();
    outbox_.Detach();
    inbox.Post(Record::Event(Kind::kDown, 0, outcome.status, outcome.detail).WithText(outcome.text));
  }
  const Outbox::Unsent unsent = outbox_.Discard();
  leases_.Clear();
  subscriptions_.clear();
  inbox.Post(
      Record::Event(Kind::kClosed, 0, unsent.acks, unsent.publishes, static_cast<double>(unconfirmed)));
}

std::optional<DialSettings> Engine::AwaitDial() {
  while (!mailbox.closing()) {
    // The dial is taken first, so that no command that JS issued before it is left unsorted.
    auto dial = mailbox.Open([](Orders& orders) { return std::exchange(orders.dial, std::nullopt); });
    ring.Announce(Sleep::kAwake);
    outbox_.Hold();
    if (dial) return dial;
    if (ring.Announce(Sleep::kAsleep)) poller.Wait(kNoSocket, {}, kNever);
  }
  return std::nullopt;
}

Outcome Engine::Serve(Session& session) {
  pings_out_ = 0;
  heard_.store(Clock::now(), std::memory_order_relaxed);
  next_ping_ = Clock::now() + settings_.ping_interval;
  Time doze_until{};
  bool readable = true;  // TLS may have read past the handshake.
  bool blocked = false;
  bool leaving = false;

  for (;;) {
    if (readable) {
      if (Outcome outcome = Receive(session, readable); !outcome.ok()) return outcome;
    }

    // Commands from before the order to leave still go out; later ones are for the next connection.
    const Time leave_by = mailbox.leave_by();
    if (!leaving) outbox_.Collect();
    leaving = leave_by != kNever;

    const Time now = Clock::now();
    if (!blocked) {
      // Nothing is added while the socket is full: it would only pile up behind a stalled server.
      if (outbox_.FillRun()) doze_until = now + kDoze;
      if (now >= leases_.next_renewal()) leases_.Renew(session, inbox, now);
    }
    if (!PingIfDue(now)) return {NATS_STALE_CONNECTION, 0, "the server did not answer pings"};
    if (leaving && outbox_.empty() && outbox_.unconfirmed() > 0 && !outbox_.awaits_pong()) outbox_.Ping(0);

    if (Outcome outcome = session.Write(); !outcome.ok()) {
      Receive(session, readable);  // The server may have said why.
      return outcome;
    }
    blocked = session.unwritten() > 0;
    if (leaving && (now >= leave_by || (outbox_.empty() && outbox_.unconfirmed() == 0 && !blocked)))
      return {};

    Time until = std::min({next_ping_, leave_by, blocked ? kNever : leases_.next_renewal()});
    if (readable || (!blocked && !outbox_.empty())) {
      until = now;
    } else if (!blocked && !leaving) {
      const bool dozing = now < doze_until;
      if (dozing) until = std::min(until, Clock::now() + kDoze);
      if (!ring.Announce(dozing ? Sleep::kDozing : Sleep::kAsleep)) until = now;
    }
    readable |= poller.Wait(session.socket(), {true, blocked}, until).read;
    ring.Announce(Sleep::kAwake);
  }
}

Outcome Engine::Receive(Session& session, bool& more) {
  Outcome outcome;
  more = true;
  for (int reads = 0; more && outcome.ok() && reads < kMaxReads; ++reads) {
    outcome = session.Read(more);
    reception_.Announce();
  }
  heard_.store(Clock::now(), std::memory_order_relaxed);
  return outcome;
}

// False if the connection is stale.
bool Engine::PingIfDue(Time now) {
  if (now < next_ping_) return true;

  inbox.Post(Record::Event(Kind::kPing, 0, static_cast<double>(pings_out_ + 1)));
  if (pings_out_ >= settings_.max_pings_out) {
    inbox.Post(Record::Event(Kind::kStale));
    return false;
  }
  ++pings_out_;
  outbox_.Ping(0);
  next_ping_ = now + settings_.ping_interval;
  return true;
}

void Engine::OnPong() {
  pings_out_ = 0;
  outbox_.OnPong();
}

}  // namespace nats_native
