#pragma once

#include <new>
#include <optional>
#include <string>
#include <string_view>

#include "cnats/private.h"
#include "cnats/session.h"

namespace nats_native {

// The part of a session that cnats points at: the closure of each hook, and the anchor for acks. Guarded
// as the session is.
struct Session::Glue {
  // Sids from here on are cnats's own, for the replies to its blocking calls.
  static constexpr int64_t kFirstOwnSid = int64_t{1} << 53;

  // A payload that is being read straight into the block of its record.
  struct LargePayload {
    Block block;
    size_t missing;
  };

  Glue(Listener& heard_by, const Poller& woken, BlockPool& blocks, Relay* stream)
      : listener(heard_by), poller(woken), pool(blocks), relay(stream) {}

  // Sets the hooks and the event-loop callbacks.
  natsStatus Install(natsOptions* options);

  // Takes over from the handshake.
  natsStatus Adopt(natsConnection* connection);

  // The ack functions read only the reply subject and the subscription, so a message on the stack serves.
  natsMsg MessageFor(const char* reply) {
    natsMsg message{};
    message.reply = reply;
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

  // Reads once, and leaves in `unparsed` whatever is not part of a large payload.
  natsStatus Receive(natsConnection* connection, bool& more);
  void BeginLargePayload(natsParser& parser);
  void FinishLargePayload(natsParser& parser);
  void Deliver(const natsMsgArg& parsed, const char* content, Block* block);

  // Whether this thread writes out what it adds to the buffer, as a helper does not.
  static inline thread_local bool drives = false;

  Listener& listener;
  const Poller& poller;
  BlockPool& pool;
  Relay* const relay;
  Handshake* handshake = nullptr;
  bool polling = false;        // The handshake takes only what has arrived already.
  bool out_of_memory = false;  // Something read or written is incomplete, so the connection must end.
  natsHooks hooks{};

  // cnats finds the connection through a message's subscription. This one stands in for them all.
  natsSubscription anchor{};
  jsSub anchor_details{};
  Owned<jsCtx, jsCtx_Destroy> jetstream;

  std::string ack_subject;  // The reply subject being parsed, with the NUL that cnats needs.
  std::optional<LargePayload> large;
  std::string_view unparsed;  // in `read_buffer`
  char read_buffer[64 * 1024];
};

}  // namespace nats_native
