/* What the runtime asks of a program that watches it: the pinned kernel, calls, and memory. */
#define _DEFAULT_SOURCE
/* The library's allocator, under other names, serves the timing. */
#define qk_allocate plain_allocate
#define qk_release plain_release
#include "memory.c"
#undef qk_allocate
#undef qk_release

#include "board.h"
#include "guarded.h"
#include "singles.h"

const qk_kernel *pinned;
size_t pinned_calls;
enum placement placement;

const qk_kernel *qk_pinned_kernel(void) { return pinned; }

void qk_call(const qk_kernel *kernel, const void *args) {
  if (kernel == pinned) pinned_calls++;
  kernel->run(args);
}

void qk_call_single(const qk_callee *kernel, const void *args, bool is_on_trial) {
  typedef QK_KERNEL_ABI void function(const void *args);
  pinned_calls += is_on_trial;
  ((function *)kernel->run)(args);
}

void *qk_allocate(size_t size) {
  if (placement == UNGUARDED || size > QK_MAX_SIZE) return plain_allocate(size);
  return qk_guarded(qk_round_up(size, QK_WIDEST_VECTOR), 0, placement == AT_THE_FRONT);
}

void qk_release(void *memory) {
  (placement == UNGUARDED ? plain_release : qk_release_guarded)(memory);
}
