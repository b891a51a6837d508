/* Lets the verifier choose a kernel, and see that it ran. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "roles.h"

static const qk_kernel *pinned;

static const qk_role_info *role_of(const qk_kernel *kernel) {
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
  info->byte_cells = kernel->traits & QK_BYTE_CELLS;
  snprintf(info->name, sizeof info->name, "%s", kernel->name);
  snprintf(info->algorithm, sizeof info->algorithm, "%s", kernel->algorithm);
  snprintf(info->role, sizeof info->role, "%s", role_of(kernel)->name);
  return QKERN_OK;
}

qkern_status qk_pin_kernel(const qkern_target *target, size_t n) {
  pinned = nth_kernel(target, n);
  qk_guest->pinned_calls = qk_guest->interruptions = 0;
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

void qk_log(const char *name, const void *data, size_t size) {
  if (!qk_guest->keeps_log) return;
  qk_log_entry *entry = (qk_log_entry *)qk_at(qk_guest, QK_LOG_START);
  entry += qk_guest->logged++ % QK_LOG_LENGTH;
  snprintf(entry->name, sizeof entry->name, "%s", name);
  memcpy(entry->data, data, qk_min(size, sizeof entry->data));
}

static void watch(const qk_callee *kernel, const void *args, bool is_pinned, bool is_in_c) {
  if (is_pinned) qk_guest->pinned_calls++;
  qk_count_if_on_pool(&qk_guest->pool_calls);
  memcpy(qk_guest->kernel, kernel->name, qk_min(strlen(kernel->name) + 1, sizeof qk_guest->kernel));
  qk_log(kernel->name, args, kernel->argument_size);
  qk_running_entry = (uintptr_t)kernel->run;
  if (is_in_c)
    ((void (*)(const void *))kernel->run)(args);
  else if (is_pinned)
    qk_interrupted_call(kernel, args);
  else
    qk_checked_call(kernel, args);
  qk_running_entry = 0;
  qk_guest->kernel[0] = 0;
}

void qk_call(const qk_kernel *kernel, const void *args) {
  qk_callee callee = {kernel->name, (void (*)(void))kernel->run, role_of(kernel)->argument_size};
  watch(&callee, args, kernel == pinned, is_portable(kernel));
}

void qk_call_single(const qk_callee *kernel, const void *args, bool is_on_trial) {
  watch(kernel, args, is_on_trial, false);
}
