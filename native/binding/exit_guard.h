#pragma once

#include "io/engine.h"
#include "util/clock.h"

namespace nats_native {

// How long queued commands may take to leave when their thread or process ends without closing.
constexpr Millis kExitTimeout(500);

// Stops an engine if the process exits while this exists. process.exit() runs no cleanup hooks on the main
// thread, and OpenSSL frees its state at exit, under any thread that is still using it.
//
// A guard belongs to the JS thread that made its engine. The static members are safe from any thread.
class ExitGuard {
 public:
  // `owner` stands for the thread that made the engine.
  ExitGuard(Engine& engine, const void* owner);
  ~ExitGuard();
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;

  // Stops every engine of the process, side by side.
  static void StopAll();

  // Tells the engines of one owner to stop, and does not wait.
  static void StopThoseOf(const void* owner);

 private:
  Engine& engine_;
};

}  // namespace nats_native
