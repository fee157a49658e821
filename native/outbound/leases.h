#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "cnats/session.h"
#include "inbound/inbound_queue.h"
#include "util/clock.h"
#include "util/live.h"

namespace nats_native {

struct KeepAlive {
  Millis interval{};  // zero for none
  Millis limit{};
};

// The unsettled messages that are kept from redelivery. Guarded by the handover's lock.
class Leases {
 public:
  // The lease's number, never zero.
  uint32_t Open(const Record& message, KeepAlive terms, Time now);
  void Close(uint32_t lease) {
    if (lease != 0) leases_.erase(lease);
  }
  // Also closes those of its subscription with lower sequences, as a cumulative ack settles them.
  void CloseThrough(uint32_t lease);
  void Clear() { leases_.clear(); }

  Time next_renewal() const { return leases_.empty() ? kNever : next_renewal_; }

  // Tells the server of each message that has gone an interval without word, and JS of each past its limit.
  // Renewals are gathered into passes half an interval apart, so the longest silence is 1.5 intervals.
  void Renew(Session& session, InboundQueue& inbound, Time now);

 private:
  struct Lease {
    std::string ack_subject;
    double sid;
    double sequence;
    Millis interval;
    Time due;
    Time end;
    Counted<&LiveCounts::leases> counted;
  };

  std::unordered_map<uint32_t, Lease> leases_;
  uint32_t last_ = 0;
  Time next_renewal_ = kNever;
};

}  // namespace nats_native
