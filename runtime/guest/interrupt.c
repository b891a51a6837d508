/* Finds data kept below the stack pointer, by overwriting it from a timer signal. A kernel is
 * often over before any timer could fire, so it is run again until a signal lands inside it. */
#define _GNU_SOURCE
#include <sys/time.h>

#include "context.h"
#include "guest.h"

enum { OVERWRITTEN_BYTES = 1024, QUIET_REPEATS = 4 };

static size_t calls_left, most_repeats;
static bool with_signals;
static volatile sig_atomic_t armed, landed;

/* Runs on a stack of its own, so that it can take x86's red zone too, which Windows lacks. */
QK_HANDLER static void on_timer(int number, siginfo_t *info, void *context) {
  (void)number, (void)info;
  uintptr_t sp = (uintptr_t)STACK_POINTER((ucontext_t *)context);
  armed = false;
  if (!qk_on_kernel_stack(sp) || !qk_on_kernel_stack(sp - OVERWRITTEN_BYTES)) return;
#if defined(__aarch64__)
  if (sp % 16) qk_breach("misaligned the stack pointer"); /* QEMU lets this pass */
#endif
  memset((char *)sp - OVERWRITTEN_BYTES, 0xDB, OVERWRITTEN_BYTES);
  landed = true;
}

static void set_timer(size_t microseconds) {
  armed = microseconds > 0;
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = (suseconds_t)microseconds}, NULL);
}

qkern_status qk_interrupt_kernel(size_t calls, size_t repeats, size_t signals) {
  struct sigaction action = {.sa_sigaction = on_timer,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
  if (sigaction(SIGALRM, &action, NULL))
    return qk_fail(QKERN_UNSUPPORTED, "cannot handle timer signals");
  calls_left = calls;
  with_signals = signals;
  most_repeats = signals ? repeats : qk_min(repeats, QUIET_REPEATS);
  return QKERN_OK;
}

void qk_interrupted_call(const qk_callee *kernel, const void *args) {
  static size_t timers;
  if (!calls_left) {
    qk_checked_call(kernel, args);
    return;
  }
  calls_left--;
  landed = false;
  /* The interrupted run comes last, so that its results are the ones compared. */
  for (size_t i = 0; i < most_repeats && !landed; i++) {
    if (with_signals && !armed) set_timer(10 + timers++ * 37 % 90);
    qk_checked_call(kernel, args);
  }
  set_timer(0);
  qk_guest->interruptions += (uint32_t)landed;
}
