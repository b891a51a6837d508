/* Replaces the runtime's allocator, so that packed weights and scratch lie between guard pages too
 * and start out as rubbish. */
#define _GNU_SOURCE
#include "guarded.h"
#include "guest.h"

void *qk_allocate(size_t size) {
  if (size > QK_MAX_SIZE) return NULL;
  size = qk_round_up(qk_max(size, 1), QK_WIDEST_VECTOR);
  void *memory = qk_guarded(size, qk_guest->gap, qk_guest->touch_front_guard);
  qk_log("allocation", &(qk_logged_block){(uintptr_t)memory, size}, sizeof(qk_logged_block));
  return memory;
}

void qk_release(void *memory) { qk_release_guarded(memory); }
