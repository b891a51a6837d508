/* Lets the verifier choose a kernel, and see that it ran. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "roles.h"

static const qk_kernel *pinned;

const qk_role_info *qk_role_of(const qk_kernel *kernel) {
  const qk_role_info *info = qk_roles;
  while (info->name && info->role != kernel->role) info++;
  return info;
}

static const qk_kernel *nth_kernel(const qkern_target *target, size_t n) {
  if (n < target->kernel_count) return &target->kernels[n];
#ifdef QK_EACH_ROLE /* which the first release's runtime lacks */
  for (const qk_role_info *info = qk_roles; info->name; info++)
    for (const qk_kernel *kernel = info->role; kernel->run; kernel++)
      if (kernel->target == target && n-- == 0) return kernel;
#endif
  return NULL;
}

qkern_status qk_describe_kernel(const qkern_target *target, size_t n, qk_kernel_info *info) {
  const qk_kernel *kernel = nth_kernel(target, n);
  QK_REQUIRE(kernel, "no such kernel");
  /* These three also read the fields that share their unions, such as `block`. */
  *info = (qk_kernel_info){.mr = kernel->mr, .nr = kernel->nr, .kr = kernel->kr};
  info->sums_pairs = kernel->traits & QK_SUMS_PAIRS;
  snprintf(info->name, sizeof info->name, "%s", kernel->name);
  snprintf(info->role, sizeof info->role, "%s", qk_role_of(kernel)->name);
  return QKERN_OK;
}

qkern_status qk_pin_kernel(const qkern_target *target, size_t n) {
  pinned = nth_kernel(target, n);
  qk_guest->pinned_calls = qk_guest->interruptions = 0;
  qk_restart_poison();
  return QKERN_OK;
}

const qk_kernel *qk_pinned_kernel(void) { return pinned; }

void qk_breach(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(qk_guest->breach, sizeof qk_guest->breach, format, values);
  va_end(values);
  _exit(3);
}

/* The compiler answers for these, and may use x18 and the red zone. */
static bool is_portable(const qk_kernel *kernel) {
  const qkern_target *target = qk_targets[0];
  while (target->base) target = target->base;
#ifdef QK_EACH_ROLE
  if (kernel->target == target) return true;
#endif
  return (uintptr_t)kernel - (uintptr_t)target->kernels < target->kernel_count * sizeof *kernel;
}

void qk_call(const qk_kernel *kernel, const void *args) {
  if (kernel == pinned) qk_guest->pinned_calls++;
  qk_count_if_on_pool(&qk_guest->pool_calls);
  memcpy(qk_guest->kernel, kernel->name, qk_min(strlen(kernel->name) + 1, sizeof qk_guest->kernel));
  if (is_portable(kernel))
    kernel->run(args);
  else if (kernel == pinned)
    qk_interrupted_call(kernel, args);
  else
    qk_checked_call(kernel, args);
  qk_guest->kernel[0] = 0;
}
