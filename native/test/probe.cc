// A second addon for sanitizer runs, built with the same flags as the first. It plants faults, to show that
// a run can fail, and asks for a leak check in processes that are killed before they would make their own.
#include <dlfcn.h>

#include <atomic>
#include <climits>
#include <string>
#include <thread>

#include "binding/node_addon.h"

namespace {

char* volatile block = nullptr;
volatile int number = INT_MAX;

void Plant(const Napi::CallbackInfo& info) {
  const std::string fault = info[0].ToString();
  if (fault == "use-after-free") {
    block = new char[8];
    delete[] block;
    block[0] = 1;
  } else if (fault == "overflow") {
    number = number + 1;
  } else if (fault == "leak") {
    for (int count = 0; count < 100; ++count) block = new char[64];
  } else if (fault == "race") {
    // TSan can miss two writes at the same instant. A relaxed flag parts them, yet gives them no order.
    std::atomic<bool> written{false};
    std::thread other([&] {
      number = 1;
      written.store(true, std::memory_order_relaxed);
    });
    while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
    number = 2;
    other.join();
  }
}

void CheckLeaks(const Napi::CallbackInfo& /*info*/) {
  void* const check = dlsym(RTLD_DEFAULT, "__lsan_do_recoverable_leak_check");
  if (check != nullptr) reinterpret_cast<int (*)()>(check)();
}

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  exports.Set("plant", Napi::Function::New<Plant>(env));
  exports.Set("checkLeaks", Napi::Function::New<CheckLeaks>(env));
  return exports;
}

}  // namespace

NODE_API_MODULE(probe, Init)
