/* Cortex-M0 has no atomic instructions, so compilers call these, and its C libraries lack them.
 * They mask interrupts, which is enough on one core. They are weak, so an SDK's own take over. */
#include "core/common.h"

#ifdef __ARM_ARCH_6M__

/* C reserves the names, so each function is given its name only in the object file. */
#define PROVIDE(type, name, ...)                                                           \
  __attribute__((weak, used)) type qk_##name(__VA_ARGS__) __asm__("__atomic_" #name "_4"); \
  type qk_##name(__VA_ARGS__)

static uint32_t mask_interrupts(void) {
  uint32_t before;
  __asm__ volatile("mrs %0, primask\n cpsid i" : "=r"(before) : : "memory");
  return before;
}

static void restore_interrupts(uint32_t before) {
  __asm__ volatile("msr primask, %0" : : "r"(before) : "memory");
}

/* Their last arguments, the memory orders, do not matter here. */
PROVIDE(uint32_t, load, volatile uint32_t *place) { return *place; }
PROVIDE(void, store, volatile uint32_t *place, uint32_t value) { *place = value; }

PROVIDE(uint32_t, exchange, volatile uint32_t *place, uint32_t value) {
  uint32_t before = mask_interrupts(), found = *place;
  *place = value;
  restore_interrupts(before);
  return found;
}

PROVIDE(uint32_t, fetch_add, volatile uint32_t *place, uint32_t amount) {
  uint32_t before = mask_interrupts(), found = *place;
  *place = found + amount;
  restore_interrupts(before);
  return found;
}

PROVIDE(bool, compare_exchange, volatile uint32_t *place, uint32_t *expected, uint32_t value) {
  uint32_t before = mask_interrupts(), found = *place;
  bool same = found == *expected;
  if (same) *place = value;
  restore_interrupts(before);
  *expected = found;
  return same;
}

#endif
