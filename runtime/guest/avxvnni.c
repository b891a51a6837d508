/* AVX-VNNI on a CPU that has only AVX2: its four instructions trap, and a signal handler does their
 * work. Every other instruction of the kernel runs as it is. */
#define _GNU_SOURCE
#include <signal.h>

#include "guest.h"

static uint32_t claimed_features;

/* The guest is linked with --wrap=qk_cpu_features. */
uint32_t __real_qk_cpu_features(void);
uint32_t __wrap_qk_cpu_features(void) { return __real_qk_cpu_features() | claimed_features; }

#if defined(__x86_64__)

/* Places in a signal's XSAVE area. A part whose bit is clear is all zeros, whatever is stored. */
enum { LOW_HALVES = 160, PARTS_IN_USE = 512, HIGH_HALVES = 576, LOW_PART = 2, HIGH_PART = 4 };

typedef union {
  uint8_t unsigned_bytes[32];
  int8_t signed_bytes[32];
  int16_t words[16];
  int32_t sums[8];
} vector;

static void fill_in_zeros(uint8_t *state) {
  if (!(state[PARTS_IN_USE] & LOW_PART)) memset(state + LOW_HALVES, 0, 256);
  if (!(state[PARTS_IN_USE] & HIGH_PART)) memset(state + HIGH_HALVES, 0, 256);
  state[PARTS_IN_USE] |= LOW_PART | HIGH_PART;
}

static vector get(const uint8_t *state, int n) {
  vector value;
  memcpy(value.sums, state + LOW_HALVES + 16 * n, 16);
  memcpy(value.sums + 4, state + HIGH_HALVES + 16 * n, 16);
  return value;
}

static void put(uint8_t *state, int n, vector value) {
  memcpy(state + LOW_HALVES + 16 * n, value.sums, 16);
  memcpy(state + HIGH_HALVES + 16 * n, value.sums + 4, 16);
}

static greg_t general(const mcontext_t *cpu, int n) {
  static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
  return cpu->gregs[places[n]];
}

/* Decodes the memory operand of the instruction at `code`, and moves `end` past it. */
static const void *address_of(const mcontext_t *cpu, const uint8_t *code, const uint8_t **end) {
  int mode = code[4] >> 6, base = code[4] & 7;
  bool indexed = base == 4;
  greg_t address = 0;
  if (indexed) {
    int sib = *(*end)++, index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);
    if (index != 4) address = (greg_t)((uint64_t)general(cpu, index) << (sib >> 6));
    base = sib & 7;
  }
  bool baseless = mode == 0 && base == 5;
  int32_t displacement = 0;
  if (mode == 1) displacement = (int8_t)*(*end)++;
  if (mode == 2 || baseless) memcpy(&displacement, *end, 4), *end += 4;
  if (!baseless) address += general(cpu, base | (~code[1] >> 2 & 8));
  if (baseless && !indexed) address += (greg_t)*end;
  return (const void *)(address + displacement);
}

/* VEX.66.0F38.W0 50 to 53: vpdpbusd, vpdpbusds, vpdpwssd and vpdpwssds. */
enum { FIRST_OPCODE = 0x50, SATURATES = 1, OF_WORDS = 2 };

static bool is_vnni(const uint8_t *code) {
  return code[0] == 0xC4 && (code[1] & 0x1F) == 2 && (code[2] & 0x83) == 1 &&
         (code[3] & ~(SATURATES | OF_WORDS)) == FIRST_OPCODE;
}

static int32_t lane(uint8_t opcode, int64_t sum, const vector *a, const vector *b, size_t n) {
  if (opcode & OF_WORDS)
    for (size_t i = 2 * n; i < 2 * n + 2; i++) sum += a->words[i] * b->words[i];
  else
    for (size_t i = 4 * n; i < 4 * n + 4; i++) sum += a->unsigned_bytes[i] * b->signed_bytes[i];
  if (opcode & SATURATES) sum = sum > INT32_MAX ? INT32_MAX : sum < INT32_MIN ? INT32_MIN : sum;
  return (int32_t)sum;
}

/* Returns the next instruction. */
static const uint8_t *execute(const mcontext_t *cpu, const uint8_t *code) {
  uint8_t *state = (uint8_t *)cpu->fpregs;
  const uint8_t *end = code + 5;
  size_t size = code[2] & 4 ? 32 : 16;
  int destination = (code[4] >> 3 & 7) | (~code[1] >> 4 & 8);
  vector sums = get(state, destination), a = get(state, ~code[2] >> 3 & 15), b;
  if (code[4] >> 6 == 3)
    b = get(state, (code[4] & 7) | (~code[1] >> 2 & 8));
  else
    memcpy(&b, address_of(cpu, code, &end), size); /* a guard page faults here, as it should */
  for (size_t n = 0; n < size / 4; n++) sums.sums[n] = lane(code[3], sums.sums[n], &a, &b, n);
  memset(sums.unsigned_bytes + size, 0, sizeof sums - size);
  put(state, destination, sums);
  return end;
}

QK_HANDLER static void on_trap(int number, siginfo_t *info, void *context) {
  (void)info;
  mcontext_t *cpu = &((ucontext_t *)context)->uc_mcontext;
  const uint8_t *code = (const uint8_t *)cpu->gregs[REG_RIP];
  if (!is_vnni(code)) {
    qk_note_crash((uintptr_t)code, 0);
    signal(number, SIG_DFL); /* it traps again, and ends the guest */
  }
  qk_count_if_on_pool(&qk_guest->pool_traps);
  fill_in_zeros((uint8_t *)cpu->fpregs);
  for (; is_vnni(code); code = execute(cpu, code)) qk_emulated_instruction = (uintptr_t)code;
  qk_emulated_instruction = 0;
  cpu->gregs[REG_RIP] = (greg_t)code;
}

void qk_emulate_avxvnni(const char *name) {
  struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
  sigaddset(&action.sa_mask, SIGALRM); /* the timer is for kernels, not for this handler */
  sigaction(SIGILL, &action, NULL);
  for (const qkern_target *const *target = qk_targets; *target; target++)
    if (strcmp((*target)->name, name) == 0) claimed_features = (*target)->features;
}

#else

void qk_emulate_avxvnni(const char *name) { (void)name; }

#endif
