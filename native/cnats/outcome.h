#pragma once

#include <status.h>

#include <string>

namespace nats_native {

// How a call into cnats ended.
struct Outcome {
  natsStatus status = NATS_OK;
  int detail = 0;  // errno for a connection, jsErrCode for a JetStream call
  std::string text;

  bool ok() const { return status == NATS_OK; }
};

}  // namespace nats_native
