#include "host/host.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace nats_native {

#ifdef _WIN32

void* FindHostFunction(const char* name) {
  // The executable, whatever its name, unless it embeds Node.js as a library.
  HMODULE host = GetModuleHandleW(L"libnode.dll");
  if (host == nullptr) host = GetModuleHandleW(nullptr);
  return reinterpret_cast<void*>(GetProcAddress(host, name));
}

void KeepAddonLoaded() {
  HMODULE addon = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&KeepAddonLoaded), &addon);
}

#else

void* FindHostFunction(const char* name) { return dlsym(RTLD_DEFAULT, name); }

void KeepAddonLoaded() {
  Dl_info addon{};
  if (dladdr(reinterpret_cast<void*>(&KeepAddonLoaded), &addon) == 0) return;
  dlopen(addon.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

#endif

}  // namespace nats_native
