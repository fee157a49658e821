#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "inbox.h"
#include "leases.h"
#include "subscriptions.h"

namespace nats_native {

// Puts arriving messages into the inbox, or counts them as dropped. I/O thread only.
class Reception {
 public:
  Reception(Inbox& inbox, const Subscriptions& subscriptions, Leases& leases)
      : inbox_(inbox), subscriptions_(subscriptions), leases_(leases) {}

  void Accept(Record& message);

  // Wakes JS for what was accepted, once per read rather than per message, and reports what was dropped.
  void Announce();

 private:
  struct KnownSubject {
    std::string text;
    double key = 0;
  };

  double KeyOf(std::string_view subject);

  Inbox& inbox_;
  const Subscriptions& subscriptions_;
  Leases& leases_;
  std::map<int64_t, double> dropped_;

  // JS decodes a subject once per key, since that costs more than all else that it does with a message.
  std::array<KnownSubject, Number(Size::kSubjects)> subjects_;
  double generation_ = 0;
};

}  // namespace nats_native
