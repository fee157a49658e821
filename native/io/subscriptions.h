#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "outbound/leases.h"
#include "util/live.h"

namespace nats_native {

// What to subscribe to again on a new connection, as of the last command carried out. Guarded by the
// handover's lock.
struct Subscription {
  std::string subject;
  std::string queue;
  KeepAlive keep_alive;
  bool terms_follow_pulls = false;  // Made without keep-alive, so each pull sets `keep_alive`.
  Counted<&LiveCounts::subscriptions> counted;
  double requested = 0;  // Messages that its pulls have asked for and that have not come.
};

using Subscriptions = std::map<int64_t, Subscription>;

}  // namespace nats_native
