#include "exit_guard.h"

#include <cstdlib>
#include <mutex>
#include <unordered_set>

namespace nats_native {

namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_set<Engine*> engines;
};

// Never destroyed, since worker threads may use it while the process exits.
Registry& TheRegistry() {
  static Registry* const registry = [] {
#ifndef _WIN32  // Windows has ended the threads by then, so there JS calls StopAll() from its exit event.
    // Handlers run in reverse, so this one precedes those of OpenSSL and cnats.
    static_cast<void>(std::atexit(ExitGuard::StopAll));
#endif
    return new Registry();
  }();
  return *registry;
}

}  // namespace

ExitGuard::ExitGuard(Engine& engine) : engine_(engine) {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().engines.insert(&engine_);
}

ExitGuard::~ExitGuard() {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().engines.erase(&engine_);
}

void ExitGuard::StopAll() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  for (Engine* engine : registry.engines) engine->Stop(kExitPatience);
  for (Engine* engine : registry.engines) engine->Join();
}

}  // namespace nats_native
