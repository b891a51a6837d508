/* Replaces the runtime's allocator, so that packed weights and scratch lie between guard pages too
 * and start out as rubbish. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "guest.h"

/* A mapping is: a page that holds its size, a guard, the data, a guard. */
void *qk_allocate(size_t size) {
  if (size > QK_MAX_SIZE) return NULL;
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size = qk_round_up(qk_max(size, 1), QK_WIDEST_VECTOR);
  size_t data = qk_round_up(size, page), total = data + 3 * page;
  char *start = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  memcpy(start, &total, sizeof total);
  mprotect(start + page, page, PROT_NONE);
  mprotect(start + total - page, page, PROT_NONE);
  bool front = qk_guest->touch_front_guard;
  return memset(start + 2 * page + (front ? 0 : data - size), front ? 0x5A : 0xA5, size);
}

void qk_release(void *memory) {
  if (!memory) return;
  size_t page = (size_t)sysconf(_SC_PAGESIZE), total;
  char *start = (char *)memory - (uintptr_t)memory % page - 2 * page;
  memcpy(&total, start, sizeof total);
  munmap(start, total);
}
