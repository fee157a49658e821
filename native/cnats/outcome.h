#pragma once

#include <status.h>

#include <new>
#include <string>

namespace nats_native {

// How a call into cnats ended.
struct Outcome {
  natsStatus status = NATS_OK;
  int detail = 0;  // jsErrCode, for a JetStream call
  std::string text;

  bool ok() const { return status == NATS_OK; }
};

inline Outcome OutOfMemory() { return {NATS_NO_MEMORY, 0, "out of memory"}; }

// An exception must neither leave a thread, which aborts the process, nor unwind through cnats, which is C.
template <typename Call>
Outcome UnlessOutOfMemory(Call call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

}  // namespace nats_native
