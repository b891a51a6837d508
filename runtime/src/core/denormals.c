#include "core/denormals.h"

const qk_kernel *qk_stand_in_for(const qkern_target *target, const qk_kernel *kernel) {
  if (!(kernel->traits & QK_FLUSHES_DENORMALS)) return NULL;
  while (target->base) target = target->base;
  return qk_best_kernel(target, kernel->role);
}

#if defined(__arm__) && defined(__ARM_FP)

enum { FLUSHED = 1 << 7 | 1 << 3 }; /* the FPSCR's flags for a denormal operand and for underflow */

/* Gives the flags these values, and returns those that they had. */
static uint32_t swap_flags(uint32_t flags) {
  uint32_t status;
  __asm__ volatile("vmrs %0, fpscr" : "=r"(status) : : "memory");
  uint32_t before = status & FLUSHED;
  if (before != flags)
    __asm__ volatile("vmsr fpscr, %0" : : "r"(status ^ before ^ flags) : "memory");
  return before;
}

#else

/* No kernel has a stand-in here. If one did, it would always be used. */
static uint32_t swap_flags(uint32_t flags) { return flags | 1; }

#endif

void qk_call_exactly(const qk_kernel *kernel, const qk_kernel *stand_in, const void *args) {
  uint32_t callers = stand_in ? swap_flags(0) : 0;
  qk_call(kernel, args);
  if (stand_in && swap_flags(callers)) qk_call(stand_in, args);
}
