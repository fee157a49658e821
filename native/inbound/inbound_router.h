#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "inbound/inbound_queue.h"
#include "io/subscriptions.h"
#include "outbound/leases.h"

namespace nats_native {

// Adds arriving messages to the inbound queue, each with its subject key and lease. Guarded by the handover's
// lock.
class InboundRouter {
 public:
  InboundRouter(InboundQueue& inbound, Subscriptions& subscriptions, Leases& leases)
      : inbound_(inbound), subscriptions_(subscriptions), leases_(leases) {}

  void Accept(Record& message);

  // How many more messages the server has for the last one's pull. Zero until the next message.
  double TakeOnTheirWay() { return std::exchange(on_their_way_, 0); }

 private:
  struct KnownSubject {
    std::string text;
    double key = 0;
  };

  double KeyOf(std::string_view subject);

  InboundQueue& inbound_;
  Subscriptions& subscriptions_;
  Leases& leases_;
  double on_their_way_ = 0;

  // JS decodes a subject once per key, since that costs more than all else that it does with a message.
  std::array<KnownSubject, Number(Size::kSubjects)> subjects_;
  double generation_ = 0;
};

}  // namespace nats_native
