/* Tells the host where a kernel has crashed. The signal then ends the guest as it would have. */
#define _GNU_SOURCE
#include <sys/prctl.h>

#include "context.h"
#include "guest.h"

_Thread_local volatile uintptr_t qk_running_entry, qk_emulated_instruction;

void qk_note_crash(uintptr_t instruction, uintptr_t address) {
  if (!qk_running_entry) return;
  qk_guest->crash_offset = instruction - (qk_running_entry & ~(uintptr_t)1); /* Thumb's bit */
  qk_guest->crash_address = address;
  qk_guest->jumped_away = instruction == address;
  qk_guest->crashed = true;
}

QK_HANDLER static void on_crash(int number, siginfo_t *info, void *context) {
  (void)number;
  uintptr_t instruction = (uintptr_t)PROGRAM_COUNTER((ucontext_t *)context);
  qk_note_crash(qk_emulated_instruction ? qk_emulated_instruction : instruction,
                (uintptr_t)info->si_addr);
}

/* Handlers get a stack of their own, as a kernel may have lost its stack pointer. */
__attribute__((constructor)) static void catch_crashes(void) {
  static char stack[64 << 10];
  static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  struct sigaction action = {.sa_sigaction = on_crash,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND};
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    sigaction(signals[i], &action, NULL);
}

qkern_status qk_allow_debugger(size_t pid) {
  prctl(PR_SET_PTRACER, pid, 0, 0, 0); /* it fails only where there is no rule to lift */
  return QKERN_OK;
}
