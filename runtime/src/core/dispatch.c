#include "core/dispatch.h"

#include <stdatomic.h>

static bool cpu_runs(const qkern_target *target) {
  /* The top bit marks the cache as filled; asking the CPU is slow under a hypervisor. */
  static _Atomic uint32_t cache;
  uint32_t features = atomic_load(&cache);
  if (!features) atomic_store(&cache, features = qk_cpu_features() | 1u << 31);
  return (features & target->features) == target->features;
}

const qkern_target *qk_target(const qkern_context *context) {
  if (context && context->target) return context->target;
  const qkern_target *const *target = qk_targets;
  while (!cpu_runs(*target)) target++; /* portable always runs */
  return *target;
}

qkern_status qkern_find_target(const char *name, const qkern_target **found) {
  QK_REQUIRE(found, "target is NULL");
  *found = name ? NULL : qk_target(NULL);
  if (*found) return QKERN_OK;
  for (const qkern_target *const *target = qk_targets; *target; target++) {
    if (strcmp((*target)->name, name) != 0) continue;
    if (!cpu_runs(*target)) return qk_fail(QKERN_UNSUPPORTED, "this CPU cannot run %s", name);
    *found = *target;
    return QKERN_OK;
  }
  return qk_fail(QKERN_UNSUPPORTED, "this build has no target named %s", name);
}

const char *qkern_target_name(const qkern_target *target) {
  return (target ? target : qk_target(NULL))->name;
}

const qk_kernel *qk_nth_kernel(const qkern_target *target, qk_role role, size_t n) {
  for (; target; target = target->base)
    for (size_t i = 0; i < target->kernel_count; i++)
      if (target->kernels[i].role == role && n-- == 0) return &target->kernels[i];
  return NULL;
}
