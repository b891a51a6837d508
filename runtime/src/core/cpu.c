/* Asks the CPU or the system, never a file. What cannot be confirmed counts as absent. */
#include "core/dispatch.h"

#if defined(__APPLE__) && (defined(__x86_64__) || defined(__aarch64__))

/* Declared here, since <sys/sysctl.h> needs BSD types that a strict build may hide. */
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);

static bool apple_has(const char *name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}

#endif

#if defined(__x86_64__) || defined(_M_X64)

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
static void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t out[4]) {
  __cpuidex((int *)out, (int)leaf, (int)subleaf);
}
static uint32_t saved_state(void) { return (uint32_t)_xgetbv(0); }
#else
static void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t out[4]) {
  __asm__("cpuid"
          : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3])
          : "a"(leaf), "c"(subleaf));
}
static uint32_t saved_state(void) {
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif

enum { EAX, EBX, ECX, EDX };
enum { OSXSAVE = 1 << 27, AVX = 1 << 28 };                        /* leaf 1, ECX */
enum { AVX2 = 1 << 5, AVX512_VNNI = 1 << 11, AVX_VNNI = 1 << 4 }; /* leaf 7: EBX, ECX; 7.1: EAX */
enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };
#define AVX512_F_DQ_BW_VL (1u << 16 | 1u << 17 | 1u << 30 | 1u << 31) /* leaf 7, EBX */

static bool has(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

#ifdef __APPLE__
/* macOS starts to save a thread's AVX-512 registers when it first uses one, so XGETBV says no until
 * then. Before Darwin 21.3, which is macOS 12.2, a signal could damage the mask registers. */
static bool saves_zmm(void) {
  char release[64] = {0};
  size_t size = sizeof release - 1;
  int major, minor;
  return apple_has("hw.optional.avx512f") &&
         sysctlbyname("kern.osrelease", release, &size, NULL, 0) == 0 &&
         sscanf(release, "%d.%d", &major, &minor) == 2 && (major == 21 ? minor >= 3 : major > 21);
}
#else
static bool saves_zmm(void) { return has(saved_state(), ZMM_STATE); }
#endif

uint32_t qk_cpu_features(void) {
  uint32_t top[4], basic[4], extended[4], further[4] = {0};
  cpuid(0, 0, top);
  cpuid(1, 0, basic);
  /* Wide registers are usable only if the system saves them. */
  if (top[EAX] < 7 || !has(basic[ECX], OSXSAVE | AVX) || !has(saved_state(), YMM_STATE))
    return QK_CPU_SSE2;
  cpuid(7, 0, extended);
  if (extended[EAX] >= 1) cpuid(7, 1, further);
  bool avx512 = has(extended[EBX], AVX512_F_DQ_BW_VL) && saves_zmm();
  return QK_CPU_SSE2 | (has(extended[EBX], AVX2) ? QK_CPU_AVX2 : 0) |
         (has(further[EAX], AVX_VNNI) ? QK_CPU_AVXVNNI : 0) |
         (avx512 && has(extended[ECX], AVX512_VNNI) ? QK_CPU_AVX512VNNI : 0);
}

#elif defined(__aarch64__) && defined(__linux__)

#include <sys/auxv.h>

/* Old C libraries lack these names. */
enum { SECOND_HWCAP = 26, HAS_DOT = 1 << 20, HAS_I8MM = 1 << 13 };

uint32_t qk_cpu_features(void) {
  return QK_CPU_NEON | (getauxval(AT_HWCAP) & HAS_DOT ? QK_CPU_DOT : 0) |
         (getauxval(SECOND_HWCAP) & HAS_I8MM ? QK_CPU_I8MM : 0);
}

#elif defined(__aarch64__) && defined(__APPLE__)

uint32_t qk_cpu_features(void) {
  return QK_CPU_NEON | (apple_has("hw.optional.arm.FEAT_DotProd") ? QK_CPU_DOT : 0) |
         (apple_has("hw.optional.arm.FEAT_I8MM") ? QK_CPU_I8MM : 0);
}

#elif defined(__aarch64__)

uint32_t qk_cpu_features(void) { return QK_CPU_NEON; }

#elif defined(__arm__) && defined(__linux__)

#include <sys/auxv.h>

uint32_t qk_cpu_features(void) { return getauxval(AT_HWCAP) & 1 << 12 ? QK_CPU_NEON : 0; }

#elif defined(__ARM_NEON)

uint32_t qk_cpu_features(void) { return QK_CPU_NEON; }

#else

uint32_t qk_cpu_features(void) { return 0; }

#endif
