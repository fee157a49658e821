#include "outbound/leases.h"

#include <algorithm>

namespace nats_native {

namespace {

// An owner extends this often.
constexpr Millis kExtendSlack(1000);

double OwnerKey(uint32_t owner) { return -static_cast<double>(owner); }

}  // namespace

uint32_t Leases::Open(const Record& message, KeepAlive terms, Time now) {
  do {
    ++last_;
  } while (last_ == 0 || places_.count(last_) > 0);

  const Time earliest = next_renewal();
  const auto [group, created] = groups_.try_emplace(terms.owner == 0 ? message.id : OwnerKey(terms.owner));
  if (created) group->second = {terms, message.id, now, now + terms.interval, {}};
  if (!created && terms.owner == 0) {
    // The subscription's last pull may have changed them.
    if (terms.interval < group->second.terms.interval) group->second.next_pass = now;
    group->second.terms = terms;
  }
  next_renewal_ = std::min(earliest, group->second.next_pass);
  BySequence& leases = group->second.leases;
  const auto lease = leases.emplace_hint(leases.end(), message.numbers[0],
                                         Lease{last_, std::string(message.reply), now, now, message.time,
                                               false, Counted<&LiveCounts::leases>()});
  places_.emplace(last_, Place{group, lease});
  return last_;
}

void Leases::Close(uint32_t lease) {
  const auto found = lease == 0 ? places_.end() : places_.find(lease);
  if (found == places_.end()) return;
  const Place place = found->second;
  Erase(place.group->second, place.lease);
  if (place.group->second.leases.empty()) groups_.erase(place.group);
}

void Leases::CloseThrough(uint32_t lease) {
  const auto found = places_.find(lease);
  if (found == places_.end()) return;
  const Place place = found->second;
  Group& group = place.group->second;
  const double sequence = place.lease->first;
  while (!group.leases.empty() && group.leases.begin()->first <= sequence) Erase(group, group.leases.begin());
  if (group.leases.empty()) groups_.erase(place.group);
}

void Leases::Extend(KeepAlive terms, Time now) {
  const auto found = groups_.find(OwnerKey(terms.owner));
  if (found == groups_.end() || terms.interval.count() == 0) return;
  Group& group = found->second;
  if (terms.interval < group.terms.interval) next_renewal_ = group.next_pass = now;
  group.terms.interval = terms.interval;
  group.extended = now;
}

void Leases::Suspend() {
  for (const auto& [number, place] : places_) place.lease->second.suspended = true;
}

void Leases::Review(int64_t guard, int64_t first_stored, Time now) {
  for (auto entry = groups_.begin(); entry != groups_.end();) {
    Group& group = entry->second;
    if (group.terms.guard == guard) {
      next_renewal_ = group.next_pass = now;
      for (auto lease = group.leases.begin(); lease != group.leases.end();) {
        lease->second.suspended = false;
        lease = lease->second.stored < first_stored ? Erase(group, lease) : std::next(lease);
      }
    }
    entry = group.leases.empty() ? groups_.erase(entry) : std::next(entry);
  }
}

void Leases::Renew(Session& session, InboundQueue& inbound, Time now) {
  next_renewal_ = kNever;
  for (auto entry = groups_.begin(); entry != groups_.end();) {
    Group& group = entry->second;
    if (now >= group.next_pass) RenewGroup(group, session, inbound, now);
    next_renewal_ = std::min(next_renewal_, group.next_pass);
    entry = group.leases.empty() ? groups_.erase(entry) : std::next(entry);
  }
}

void Leases::RenewGroup(Group& group, Session& session, InboundQueue& inbound, Time now) {
  const auto& [interval, limit, owner, guard] = group.terms;
  group.next_pass = now + interval;
  if (owner != 0 && now >= group.extended + limit + kExtendSlack) return;

  for (auto entry = group.leases.begin(); entry != group.leases.end();) {
    Lease& lease = entry->second;
    if (owner == 0 && now >= lease.opened + limit) {
      const double sequence = entry->first;
      const std::string subject = std::move(lease.ack_subject);
      entry = Erase(group, entry);
      inbound.Post(Record::Event(Kind::kLeaseExpired, group.sid, sequence).WithText(subject));
      continue;
    }
    ++entry;
    if (lease.suspended) continue;
    if (now >= lease.renewed + Clock::duration(interval) / 2) {
      session.Acknowledge(Op::kWorking, lease.ack_subject.c_str());
      lease.renewed = now;
    }
    group.next_pass = std::min(group.next_pass, lease.renewed + interval);
  }
}

Leases::BySequence::iterator Leases::Erase(Group& group, BySequence::iterator lease) {
  places_.erase(lease->second.number);
  return group.leases.erase(lease);
}

}  // namespace nats_native
