#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "io/poller.h"
#include "io/settings.h"
#include "util/clock.h"

namespace nats_native {

// What JS has asked of the I/O thread apart from commands: these must get through when the ring does not.
struct Orders {
  std::optional<DialSettings> dial;
  // The answers to a greeting and a challenge.
  std::optional<std::optional<TlsSettings>> upgrade;
  std::optional<std::string> connect_line;
  // Give up the current connection, or all of them, once the server has confirmed what was sent or by then.
  Time hang_up_by = kNever;
  Time close_by = kNever;

  bool closing() const { return close_by != kNever; }
  Time leave_by() const { return std::min(hang_up_by, close_by); }
};

// The orders, behind a mutex that no one holds across a wait.
class Mailbox {
 public:
  explicit Mailbox(const Poller& poller) : poller_(poller) {}

  // From any other thread.
  template <typename Change>
  void Send(Change change) {
    Open(std::move(change));
    poller_.Wake();
  }

  // From the I/O thread.
  template <typename Use>
  auto Open(Use use) {
    const std::lock_guard lock(mutex_);
    return use(orders_);
  }

  Time leave_by() {
    return Open([](const Orders& orders) { return orders.leave_by(); });
  }
  bool closing() {
    return Open([](const Orders& orders) { return orders.closing(); });
  }

 private:
  const Poller& poller_;
  std::mutex mutex_;
  Orders orders_;
};

}  // namespace nats_native
