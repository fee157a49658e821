#include "cnats/library.h"

#include <csignal>
#include <cstring>
#include <string_view>

#include "cnats/private.h"

namespace nats_native {

namespace {

natsStatus Open() {
#ifndef _WIN32
  // cnats sets SIGPIPE to be ignored. So does Node, unless the program listens for it.
  struct sigaction previous {};
  sigaction(SIGPIPE, nullptr, &previous);
#endif
  const natsStatus status = nats_Open(0);  // No spinning: these locks are almost never contended.
#ifndef _WIN32
  if (previous.sa_handler != SIG_DFL) sigaction(SIGPIPE, &previous, nullptr);
#endif
  return status;
}

}  // namespace

Outcome OpenLibrary() {
  static const natsStatus status = Open();
  return {status, 0, natsStatus_GetText(status)};
}

void ReleaseThreadMemory() { nats_ReleaseThreadMemory(); }

Outcome OutcomeOf(natsStatus status) {
  if (status == NATS_OK) return {};
  // The last error outlives later successes, so it may be that of another call.
  natsStatus last = NATS_OK;
  const char* detailed = nats_GetLastError(&last);
  std::string_view text = last == status && detailed != nullptr ? detailed : natsStatus_GetText(status);
  const size_t location_end = text.find("): ");
  if (!text.empty() && text.front() == '(' && location_end != std::string_view::npos) {
    text.remove_prefix(location_end + 3);
  }
  Outcome outcome{status, 0, std::string(text)};
  nats_clearLastError();
  return outcome;
}

}  // namespace nats_native
