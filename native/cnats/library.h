#pragma once

#include "cnats/outcome.h"

namespace nats_native {

// Starts cnats, once for the process. It is never closed: that would end the connections of other threads.
Outcome OpenLibrary();

}  // namespace nats_native
