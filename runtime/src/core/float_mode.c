/* <fenv.h> would need libm, and knows nothing of flush-to-zero, so this reads the registers. */
#include "core/float_mode.h"

/* Each CPU gives READ and WRITE of its register, its CONTROL bits, and their DEFAULT if not 0. */
#if defined(__SSE2__) || defined(_M_X64) || defined(_M_IX86)
#include <xmmintrin.h>
#define READ(bits) bits = _mm_getcsr()
#define WRITE(bits) _mm_setcsr((unsigned)bits)
#define CONTROL 0xFFC0u
#define DEFAULT 0x1F80u
#elif defined(__aarch64__) && defined(__ARM_FP)
#define READ(bits) __asm__ volatile("mrs %0, fpcr" : "=r"(bits))
#define WRITE(bits) __asm__ volatile("msr fpcr, %0" : : "r"(bits) : "memory")
#define CONTROL 0x03C09F07u
#elif defined(__arm__) && defined(__ARM_FP)
#define READ(bits) __asm__ volatile("vmrs %0, fpscr" : "=r"(bits))
#define WRITE(bits) __asm__ volatile("vmsr fpscr, %0" : : "r"(bits) : "memory")
#define CONTROL 0x03C09F00u
#elif defined(__s390x__)
#define READ(bits) __asm__ volatile("efpc %0" : "=d"(bits))
#define WRITE(bits) __asm__ volatile("sfpc %0" : : "d"(bits) : "memory")
#define CONTROL 0xF8000007u
#elif defined(__riscv_flen)
#define READ(bits) __asm__ volatile("frrm %0" : "=r"(bits))
#define WRITE(bits) __asm__ volatile("fsrm %0" : : "r"(bits) : "memory")
#define CONTROL 7u
#endif

#ifndef DEFAULT
#define DEFAULT 0u
#endif

#ifdef CONTROL

#ifdef __aarch64__
typedef uint64_t register_bits; /* even where pointers have 32 */
#else
typedef size_t register_bits;
#endif

uint32_t qk_float_mode(void) {
  register_bits bits;
  READ(bits);
  return ((uint32_t)bits & CONTROL) ^ DEFAULT;
}

qkern_status qk_set_float_mode(uint32_t mode) {
  register_bits bits;
  READ(bits);
  bits = (bits & ~(register_bits)CONTROL) | ((mode ^ DEFAULT) & CONTROL);
  WRITE(bits);
  return QKERN_OK;
}

#else /* On any other CPU the mode shows in a few sums, but cannot be changed. */

uint32_t qk_float_mode(void) {
  volatile float one = 1, nudge = 0x1p-30f, denormal = 0x1p-140f;
  return one + nudge != one - nudge || denormal + denormal == 0;
}

qkern_status qk_set_float_mode(uint32_t mode) {
  if (mode == qk_float_mode()) return QKERN_OK;
  return qk_fail(QKERN_UNSUPPORTED,
                 "on this CPU, call qkern with floats rounded to nearest and denormals kept");
}

#endif

qkern_status qk_return_to_mode(uint32_t mode, qkern_status status) {
  qk_set_float_mode(mode);
  return status;
}

qkern_status qkern_swap_float_mode(uint32_t *mode) {
  QK_REQUIRE(mode, "mode is NULL");
  uint32_t before = qk_float_mode();
  QK_TRY(qk_set_float_mode(*mode));
  *mode = before;
  return QKERN_OK;
}
