/* With the guest's main.c, serves Python's calls from a library that was built with sanitizers. It
 * stands in for the verifier's hooks, and ends the process if a program allocates in a run. */
#include <stdlib.h>

#include "graph/program.h"
#include "guest.h"

qkern_status qk_describe_kernel(const qkern_target *t, size_t n, qk_kernel_info *i) { abort(); }
qkern_status qk_pin_kernel(const qkern_target *target, size_t n) { abort(); }
qkern_status qk_interrupt_kernel(size_t calls, size_t repeats, size_t signals) { abort(); }
qkern_status qk_allow_debugger(size_t pid) { abort(); }
void qk_emulate_avxvnni(const char *target) { abort(); }

static bool running;
__typeof__(qk_program_run) __real_qk_program_run;
__typeof__(qk_allocate) __real_qk_allocate;

void *__wrap_qk_allocate(size_t size) {
  if (running) abort();
  return __real_qk_allocate(size);
}

qkern_status __wrap_qk_program_run(const qkern_context *context, const qk_program *program,
                                   void *const *buffers, size_t first, size_t end, qk_watch watch) {
  running = true;
  qkern_status status = __real_qk_program_run(context, program, buffers, first, end, watch);
  running = false;
  return status;
}
