// What Debian's static libstdc++ takes from glibc and musl lacks. It serves Bun alone: the addon has its own
// C++ library, and needs none of this.

__attribute__((visibility("hidden"))) void* __dso_handle;
char __libc_single_threaded;

int _dl_find_object(void) { return -1; }
int __cxa_thread_atexit_impl(void) { return 0; }
void arc4random(void) { __builtin_trap(); }
void __strftime_l(void) { __builtin_trap(); }
