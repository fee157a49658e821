#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "inbox.h"
#include "leases.h"
#include "subscriptions.h"

namespace nats_native {

// Offers arriving messages to the inbox, each with its subject key and lease. I/O thread only.
class Reception {
 public:
  Reception(Inbox& inbox, const Subscriptions& subscriptions, Leases& leases)
      : inbox_(inbox), subscriptions_(subscriptions), leases_(leases) {}

  void Accept(Record& message);

 private:
  struct KnownSubject {
    std::string text;
    double key = 0;
  };

  double KeyOf(std::string_view subject);

  Inbox& inbox_;
  const Subscriptions& subscriptions_;
  Leases& leases_;

  // JS decodes a subject once per key, since that costs more than all else that it does with a message.
  std::array<KnownSubject, Number(Size::kSubjects)> subjects_;
  double generation_ = 0;
};

}  // namespace nats_native
