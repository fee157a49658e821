#pragma once

#include "cnats/outcome.h"

namespace nats_native {

// Starts cnats, once for the process. It is never closed: that would end the connections of other threads.
Outcome OpenLibrary();

// Frees what cnats keeps for the calling thread, which is about to end. Windows would not.
void ReleaseThreadMemory();

}  // namespace nats_native
