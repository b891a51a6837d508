/* Lets the verifier choose a kernel, and see that it ran. */
#include <stdio.h>

#include "guest.h"

static const qk_kernel *pinned;

qkern_status qk_describe_kernel(const qkern_target *target, size_t n, qk_kernel_info *info) {
  QK_REQUIRE(n < target->kernel_count, "no such kernel");
  const qk_kernel *kernel = &target->kernels[n];
  *info = (qk_kernel_info){.mr = kernel->mr, .nr = kernel->nr, .kr = kernel->kr};
  snprintf(info->name, sizeof info->name, "%s", kernel->name);
  snprintf(info->role, sizeof info->role, "%s", qk_role_names[kernel->role]);
  return QKERN_OK;
}

qkern_status qk_pin_kernel(const qkern_target *target, size_t n) {
  pinned = n < target->kernel_count ? &target->kernels[n] : NULL;
  qk_guest->pinned_calls = 0;
  return QKERN_OK;
}

const qk_kernel *qk_pinned_kernel(void) { return pinned; }

void qk_call(const qk_kernel *kernel, const void *args) {
  if (kernel == pinned) qk_guest->pinned_calls++;
  memcpy(qk_guest->kernel, kernel->name, qk_min(strlen(kernel->name) + 1, sizeof qk_guest->kernel));
  kernel->run(args);
  qk_guest->kernel[0] = 0;
}
