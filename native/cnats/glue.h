#pragma once

#include <new>
#include <string_view>

#include "cnats/private.h"
#include "cnats/session.h"

namespace nats_native {

// The part of a session that cnats points at: the closure of each hook, and the anchor for acks.
struct Session::Glue {
  // Sids from here on are cnats's own, for the replies to its blocking calls.
  static constexpr int64_t kFirstOwnSid = int64_t{1} << 53;

  Glue(Listener& heard_by, const Poller& woken, Relay* stream)
      : listener(heard_by), poller(woken), relay(stream) {}

  // Sets the hooks and the event-loop callbacks.
  natsStatus Install(natsOptions* options);

  // Takes over from the handshake.
  natsStatus Adopt(natsConnection* connection);

  // The ack functions read only the reply subject and the subscription, so a message on the stack serves.
  natsMsg MessageFor(const char* ack_subject) {
    natsMsg message{};
    message.reply = ack_subject;
    message.sub = &anchor;
    return message;
  }

  // Every call from cnats comes through here, since no exception may unwind through C.
  template <typename Call>
  static natsStatus Enter(void* closure, Call call) noexcept {
    Glue& glue = *static_cast<Glue*>(closure);
    try {
      return call(glue);
    } catch (const std::bad_alloc&) {
      glue.out_of_memory = true;
      return NATS_NO_MEMORY;
    }
  }

  natsStatus Await(natsSock socket, int mode, int timeout);
  template <typename Move>
  natsStatus UseRelay(int* count, Move move);
  natsStatus Greet(natsConnection* connection);
  natsStatus Introduce(natsConnection* connection);
  void Learn(natsConnection* connection, std::string_view info);
  static void AdoptLimits(natsConnection* connection, std::string_view info);
  void Deliver(natsConnection* connection, natsMsg* message);

  // Whether this thread writes out what it adds to the buffer, as a helper does not.
  static inline thread_local bool drives = false;

  Listener& listener;
  const Poller& poller;
  Relay* const relay;
  Handshake* handshake = nullptr;
  bool polling = false;        // The handshake takes only what has arrived already.
  bool out_of_memory = false;  // Something read or written is incomplete, so the connection must end.
  natsHooks hooks{};

  // cnats finds the connection through a message's subscription. This one stands in for them all.
  natsSubscription anchor{};
  jsSub anchor_details{};
  Owned<jsCtx, jsCtx_Destroy> jetstream;

  char read_buffer[64 * 1024];
};

}  // namespace nats_native
