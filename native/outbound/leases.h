#pragma once

#include <cstdint>
#include <map>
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
  // Zero, and a lease ends `limit` after its message arrived. Otherwise it lasts until the message is
  // settled, but is not renewed once that owner has let `limit` pass without an `Extend`.
  uint32_t owner = 0;
  int64_t guard = 0;  // Names the stream to JS.
};

// The unsettled messages that are kept from redelivery. Guarded by the handover's lock.
class Leases {
 public:
  // The lease's number, never zero.
  uint32_t Open(const Record& message, KeepAlive terms, Time now);
  void Close(uint32_t lease);
  // Also closes those of its subscription with lower sequences, as a cumulative ack settles them.
  void CloseThrough(uint32_t lease);
  // Gives the leases of `terms.owner` these terms, from now.
  void Extend(KeepAlive terms, Time now);
  // A renewal names its message by sequence alone, and the next connection may find another stream of that
  // name. So none is renewed from `Suspend` until `Review`, which ends those stored before the stream's
  // first.
  void Suspend();
  void Review(int64_t guard, int64_t first_stored, Time now);
  void Clear() {
    places_.clear();
    groups_.clear();
  }

  Time next_renewal() const { return groups_.empty() ? kNever : next_renewal_; }

  // Tells the server of each message that has gone half an interval without word, and JS of each past its
  // limit. A group's passes are at least half an interval apart, and the longest silence is one interval.
  void Renew(Session& session, InboundQueue& inbound, Time now);

 private:
  struct Lease {
    uint32_t number;
    std::string ack_subject;
    Time opened;
    Time renewed;
    int64_t stored;
    bool suspended;
    Counted<&LiveCounts::leases> counted;
  };
  using BySequence = std::multimap<double, Lease>;

  // The leases of one owner, or else of one subscription. Never empty.
  struct Group {
    KeepAlive terms;
    double sid = 0;
    Time extended;
    Time next_pass;
    BySequence leases;
  };
  using Groups = std::map<double, Group>;

  struct Place {
    Groups::iterator group;
    BySequence::iterator lease;
  };

  void RenewGroup(Group& group, Session& session, InboundQueue& inbound, Time now);
  BySequence::iterator Erase(Group& group, BySequence::iterator lease);

  // By sid, or by the negative of the owner.
  Groups groups_;
  std::unordered_map<uint32_t, Place> places_;
  uint32_t last_ = 0;
  Time next_renewal_ = kNever;
};

}  // namespace nats_native
