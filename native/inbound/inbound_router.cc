#include "inbound/inbound_router.h"

#include <algorithm>
#include <functional>
#include <new>

namespace nats_native {

void InboundRouter::Accept(Record& message) {
  message.subject_key = KeyOf(message.subject);
  on_their_way_ = 0;
  const auto found =
      message.kind == Kind::kDelivery ? subscriptions_.find(ToInteger(message.id)) : subscriptions_.end();
  if (found != subscriptions_.end()) {
    Subscription& subscription = found->second;
    subscription.requested -= 1;
    on_their_way_ = std::min(subscription.requested, message.numbers[3]);
    if (subscription.keep_alive.interval.count() > 0) {
      message.lease = leases_.Open(message, subscription.keep_alive, Clock::now());
    }
  }
  try {
    inbound_.Add(message);
  } catch (const std::bad_alloc&) {
    leases_.Close(message.lease);
    throw;
  }
}

double InboundRouter::KeyOf(std::string_view subject) {
  const size_t slot = std::hash<std::string_view>()(subject) % subjects_.size();
  KnownSubject& known = subjects_[slot];
  if (known.key == 0 || known.text != subject) {
    known.text = subject;
    known.key = ++generation_ * Number(Size::kSubjects) + static_cast<double>(slot);
  }
  return known.key;
}

}  // namespace nats_native
