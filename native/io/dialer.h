#pragma once

#include "cnats/session.h"
#include "inbound/inbound_queue.h"
#include "io/orders.h"
#include "io/poller.h"
#include "outbound/outbound_queue.h"

namespace nats_native {

// Puts a handshake's questions to JS, and ends any of its waits when JS hangs up. I/O thread only.
class Dialer final : public Handshake {
 public:
  Dialer(InboundQueue& inbound, Mailbox& mailbox, OutboundQueue& outbound, const Poller& poller)
      : inbound_(inbound), mailbox_(mailbox), outbound_(outbound), poller_(poller) {}

  natsStatus AwaitSocket(Socket socket, Poller::Events wanted, Time until) override {
    while (mailbox_.leave_by() == kNever) {
      const Poller::Ready ready = Wait(socket, wanted, until);
      if (ready.read || ready.write) return NATS_OK;
      if (Clock::now() >= until) return NATS_TIMEOUT;
    }
    return NATS_CONNECTION_CLOSED;
  }

  bool AwaitRelay() override {
    if (mailbox_.leave_by() != kNever) return false;
    Wait(kNoSocket, {}, kNever);
    return true;
  }

  bool Greet(std::string_view info, std::optional<TlsSettings>& upgrade) override {
    inbound_.Post(Record::Event(Kind::kGreeting).WithText(info));
    std::optional<std::optional<TlsSettings>> answer;
    while (!answer) {
      if (!AwaitAnswer(&Orders::upgrade, kNoSocket, answer)) return false;
    }
    upgrade = std::move(*answer);
    return true;
  }

  void Challenge(const Peer& peer) override {
    inbound_.Post(
        Record::Event(Kind::kChallenge, 0, peer.verdict).WithText(peer.reason).WithData(peer.certificate));
  }

  bool AwaitIntroduction(Socket socket, std::optional<std::string>& lines) override {
    return AwaitAnswer(&Orders::connect_line, socket, lines);
  }

 private:
  // A handshake can take long, and a request issued during it must not outlive its timeout.
  Poller::Ready Wait(Socket socket, Poller::Events wanted, Time until) {
    return poller_.Wait(socket, wanted, outbound_.HoldAndSleep() ? until : Clock::now());
  }

  // JS answers or hangs up; the connect timeout is its own.
  template <typename Answer>
  bool AwaitAnswer(std::optional<Answer> Orders::*slot, Socket socket, std::optional<Answer>& answer) {
    if (mailbox_.leave_by() != kNever) return false;
    answer = mailbox_.Open([&](Orders& orders) { return std::exchange(orders.*slot, std::nullopt); });
    if (!answer) Wait(socket, {true, false}, kNever);
    return true;
  }

  InboundQueue& inbound_;
  Mailbox& mailbox_;
  OutboundQueue& outbound_;
  const Poller& poller_;
};

}  // namespace nats_native
