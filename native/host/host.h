#pragma once

// What the addon takes from the program that loaded it: Node.js, Bun, Deno or Electron. Any thread may call
// these.
namespace nats_native {

// The address of a function that the host or one of its libraries exports, or null.
void* FindHostFunction(const char* name);

// Whether the host exports OpenSSL 3 or later, which native TLS needs. Node.js does.
bool HasOpenSsl();

// Keeps the addon mapped until the process ends. The host unloads it with the last worker that used it, and
// cnats's threads outlive that worker.
void KeepAddonLoaded();

}  // namespace nats_native
