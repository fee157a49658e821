#include "outbound/leases.h"

#include <algorithm>

namespace nats_native {

uint32_t Leases::Open(const Record& message, KeepAlive terms, Time now) {
  if (++last_ == 0) ++last_;
  const Time due = now + terms.interval;
  next_renewal_ = std::min(next_renewal(), due);
  leases_.insert_or_assign(
      last_, Lease{std::string(message.reply), message.id, message.numbers[0], terms.interval, due,
                   now + terms.limit, Counted<&LiveCounts::leases>()});
  return last_;
}

void Leases::CloseThrough(uint32_t lease) {
  const auto highest = leases_.find(lease);
  if (highest == leases_.end()) return;
  const double sid = highest->second.sid;
  const double sequence = highest->second.sequence;
  for (auto entry = leases_.begin(); entry != leases_.end();) {
    const bool settled = entry->second.sid == sid && entry->second.sequence <= sequence;
    entry = settled ? leases_.erase(entry) : std::next(entry);
  }
}

void Leases::Renew(Session& session, InboundQueue& inbound, Time now) {
  next_renewal_ = kNever;
  for (auto entry = leases_.begin(); entry != leases_.end();) {
    Lease& lease = entry->second;
    if (now >= lease.end) {
      inbound.Post(Record::Event(Kind::kLeaseExpired, lease.sid, lease.sequence).WithText(lease.ack_subject));
      entry = leases_.erase(entry);
      continue;
    }
    if (now >= lease.due) {
      session.Acknowledge(Op::kWorking, lease.ack_subject.c_str());
      lease.due = now + lease.interval;
    }
    next_renewal_ = std::min(next_renewal_, std::max(lease.due, now + Clock::duration(lease.interval) / 2));
    ++entry;
  }
}

}  // namespace nats_native
