/* Hides this CPU's newest instructions from a process. Linux traps CPUID, and a handler answers. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* Leaf 7's bits for AVX-512 and AMX. Its later subleaves hold AVX-VNNI and AVX10. */
static const unsigned wide_ebx = 0xDC230000, wide_ecx = 0x00005842, wide_edx = 0x03C0010C;
static const unsigned avx_vnni_eax = 1 << 4;
static int shows_avx_vnni;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const unsigned char *code = (const unsigned char *)registers[REG_RIP];
  if (info->si_code != SI_KERNEL || code[0] != 0x0F || code[1] != 0xA2) {
    signal(number, SIG_DFL); /* a real fault, which now happens again */
    return;
  }
  unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX], a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == 7 && subleaf == 0) b &= ~wide_ebx, c &= ~wide_ecx, d &= ~wide_edx;
  if (leaf == 7 && subleaf > 0)
    a &= subleaf == 1 && shows_avx_vnni ? avx_vnni_eax : 0, b = c = d = 0;
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

/* Holds for this thread and those that it starts. Returns 0 if the CPU cannot trap CPUID. */
int hide_all_but_avx2(int and_avx_vnni) {
  shows_avx_vnni = and_avx_vnni;
  struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  return sigaction(SIGSEGV, &action, 0) == 0 && allow_cpuid(0) == 0;
}
