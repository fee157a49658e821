#include "binding/exit_guard.h"

#include <cstdlib>
#include <mutex>
#include <unordered_map>

namespace nats_native {

namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<Engine*, const void*> engines;  // with their owners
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

ExitGuard::ExitGuard(Engine& engine, const void* owner) : engine_(engine) {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().engines.emplace(&engine_, owner);
}

ExitGuard::~ExitGuard() {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().engines.erase(&engine_);
}

void ExitGuard::StopAll() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  for (const auto& [engine, owner] : registry.engines) engine->StopWithoutJs(kExitTimeout);
  for (const auto& [engine, owner] : registry.engines) engine->Join();
}

void ExitGuard::StopThoseOf(const void* owner) {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  for (const auto& [engine, its_owner] : registry.engines) {
    if (its_owner == owner) engine->StopWithoutJs(kExitTimeout);
  }
}

}  // namespace nats_native
