/* Calls a kernel with rubbish in everything that it may not rely on, and checks everything that it
 * must leave alone. */
#include "guest.h"
#include "trial.h"

_Thread_local uintptr_t qk_trial[TRIAL_WORDS];
void qk_run_trial(void);

typedef struct {
  uint8_t number;
  char name[4];
} kept_register;

/* clang-format off */
#if defined(__x86_64__)
static const kept_register kept[] = {
    {3, "rbx"}, {5, "rbp"}, {12, "r12"}, {13, "r13"}, {14, "r14"}, {15, "r15"}};
#define CONTROL_BITS 0xFFFF0000FFC0
#elif defined(__aarch64__)
static const kept_register kept[] = {
    {18, "x18"}, {19, "x19"}, {20, "x20"}, {21, "x21"}, {22, "x22"}, {23, "x23"},
    {24, "x24"}, {25, "x25"}, {26, "x26"}, {27, "x27"}, {28, "x28"}, {29, "x29"}};
#define CONTROL_BITS UINTPTR_MAX
#else
static const kept_register kept[] = {
    {4, "r4"}, {5, "r5"}, {6, "r6"}, {7, "r7"}, {8, "r8"}, {9, "r9"}, {10, "r10"}, {11, "r11"}};
#define CONTROL_BITS 0x07FF9F00
#endif
/* clang-format on */

enum {
  STACK_SIZE = 128 << 10,
  FRAME_BYTES = 1024, /* poisoned below the stack pointer */
  CALLER_BYTES = 512, /* watched above it */
  POISONS = 61,       /* successive calls start at different places in the table */
};

static uint64_t poisons[POISON_SIZE / 8 + POISONS];
/* Between guard pages: the kernel's frame, its caller's, and a copy of the arguments. */
static _Thread_local char *stack;

__attribute__((constructor)) static void make_poisons(void) {
  uint64_t state = 0x9E3779B97F4A7C15;
  for (size_t i = 0; i < sizeof poisons / sizeof *poisons; i++) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    poisons[i] = state;
  }
}

bool qk_on_kernel_stack(uintptr_t sp) { return stack && sp - (uintptr_t)stack < STACK_SIZE; }

#if defined(__x86_64__)

static uintptr_t vector_width(void) {
  return __builtin_cpu_supports("avx512bw") ? 64 : __builtin_cpu_supports("avx") ? 32 : 16;
}

static void check_vectors_and_flags(const char *poison) {
  if (qk_trial[TRIAL_FLAGS_AFTER] & 1 << 10) qk_breach("returned with the direction flag set");
  for (size_t n = 0; n < 16; n++) {
    /* A half that still holds its poison was never used, so a kernel of xmm code passes. */
    const uintptr_t *upper = &qk_trial[TRIAL_VECTORS + 2 * n];
    if ((upper[0] | upper[1]) && memcmp(upper, poison + POISON_VECTORS + 64 * n + 16, 16) != 0)
      qk_breach("returned without vzeroupper: the upper half of ymm%zu is in use", n);
  }
}

#else

static uintptr_t vector_width(void) { return 16; }

static void check_vectors_and_flags(const char *poison) {
  size_t spacing = 2 * sizeof(void *); /* AArch64's d registers are the halves of wider ones */
  const char *after = (const char *)&qk_trial[TRIAL_VECTORS];
  for (size_t n = 8; n < 16; n++)
    if (memcmp(after + 8 * (n - 8), poison + POISON_VECTORS + spacing * n, 8) != 0)
      qk_breach("did not preserve d%zu", n);
}

#endif

static void check_registers(const char *poison) {
  intptr_t moved = (intptr_t)(qk_trial[TRIAL_STACK_AFTER] - qk_trial[TRIAL_STACK]);
  if (moved) qk_breach("moved the stack pointer by %td bytes", (ptrdiff_t)moved);
  for (const kept_register *r = kept; r < kept + sizeof kept / sizeof *kept; r++)
    if (memcmp(&qk_trial[TRIAL_GENERAL + r->number], poison + r->number * sizeof(uintptr_t),
               sizeof(uintptr_t)) != 0)
      qk_breach("did not preserve %s", r->name);
  uintptr_t before = qk_trial[TRIAL_CONTROL] & CONTROL_BITS;
  uintptr_t after = qk_trial[TRIAL_CONTROL_AFTER] & CONTROL_BITS;
  if (before != after)
    qk_breach("changed the float control bits from %#zx to %#zx", (size_t)before, (size_t)after);
  check_vectors_and_flags(poison);
}

static void make_stack(void) {
  if (!(stack = qk_allocate(STACK_SIZE))) qk_breach("could not be given a stack");
  qk_log("stack", &(qk_logged_block){(uintptr_t)stack, STACK_SIZE}, sizeof(qk_logged_block));
}

void qk_checked_call(const qk_callee *kernel, const void *args) {
  if (!stack) make_stack();
  size_t size = kernel->argument_size;
  uint32_t turn = __atomic_fetch_add(&qk_guest->poison, 1, __ATOMIC_RELAXED);
  const char *poison = (const char *)&poisons[turn % POISONS];
  char *copy = stack + STACK_SIZE - size;
  char *sp = copy - (uintptr_t)copy % 16 - CALLER_BYTES;
  memcpy(copy, args, size);
  memcpy(sp - FRAME_BYTES, poison + POISON_VECTORS, FRAME_BYTES + CALLER_BYTES);
  qk_trial[TRIAL_KERNEL] = (uintptr_t)kernel->run;
  qk_trial[TRIAL_ARGS] = (uintptr_t)(size ? copy : args);
  qk_trial[TRIAL_STACK] = (uintptr_t)sp;
  qk_trial[TRIAL_POISON] = (uintptr_t)poison;
  qk_trial[TRIAL_WIDTH] = vector_width();

  qk_run_trial();

  check_registers(poison);
  if (memcmp(sp, poison + POISON_VECTORS + FRAME_BYTES, CALLER_BYTES) != 0)
    qk_breach("wrote to its caller's stack");
  if (memcmp(copy, args, size) != 0) qk_breach("changed its argument struct");
}
