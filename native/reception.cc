#include "reception.h"

#include <functional>

namespace nats_native {

void Reception::Accept(Record& message) {
  message.subject_key = KeyOf(message.subject);
  if (message.kind == Kind::kDelivery) {
    const auto found = subscriptions_.find(ToInteger(message.id));
    if (found != subscriptions_.end() && found->second.keep_alive.interval.count() > 0) {
      message.lease = leases_.Open(message, found->second.keep_alive, Clock::now());
    }
  }
  if (!inbox_.Offer(message)) leases_.Close(message.lease);
}

double Reception::KeyOf(std::string_view subject) {
  const size_t slot = std::hash<std::string_view>()(subject) % subjects_.size();
  KnownSubject& known = subjects_[slot];
  if (known.key == 0 || known.text != subject) {
    known.text = subject;
    known.key = ++generation_ * Number(Size::kSubjects) + static_cast<double>(slot);
  }
  return known.key;
}

}  // namespace nats_native
