// Preloaded, this gives threads the 128 KiB of stack that they get on musl, in place of glibc's 8 MiB.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

__attribute__((constructor)) static void shrink_stacks(void) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (pthread_attr_setstacksize(&attributes, 128 * 1024) || pthread_setattr_default_np(&attributes)) abort();
}
