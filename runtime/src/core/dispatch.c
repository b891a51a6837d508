#include "core/dispatch.h"

#include <stdatomic.h>

bool qk_cpu_runs(const qkern_target *target) {
  /* The top bit marks the cache as filled; asking the CPU is slow under a hypervisor. */
  static _Atomic uint32_t cache;
  uint32_t features = atomic_load(&cache);
  if (!features) atomic_store(&cache, features = qk_cpu_features() | 1u << 31);
  return (features & target->features) == target->features;
}

const qkern_target *qk_target(const qkern_context *context) {
  if (context && context->target) return context->target;
  const qkern_target *const *target = qk_targets;
  while (!qk_cpu_runs(*target)) target++; /* portable always runs */
  return *target;
}

qkern_status qkern_find_target(const char *name, const qkern_target **found) {
  QK_REQUIRE(found, "target is NULL");
  *found = name ? NULL : qk_target(NULL);
  if (*found) return QKERN_OK;
  for (const qkern_target *const *target = qk_targets; *target; target++) {
    if (strcmp((*target)->name, name) != 0) continue;
    if (!qk_cpu_runs(*target)) return qk_fail(QKERN_UNSUPPORTED, "this CPU cannot run %s", name);
    *found = *target;
    return QKERN_OK;
  }
  return qk_fail(QKERN_UNSUPPORTED, "this build has no target named %s", name);
}

const char *qkern_target_name(const qkern_target *target) {
  return (target ? target : qk_target(NULL))->name;
}

#ifndef QKERN_CHECKED
static const qk_kernel *qk_pinned_kernel(void) { return NULL; }
#endif

/* A layout is told by all that its packer is given. Some traits concern only the epilogue. */
static bool same_layout(const qk_kernel *a, const qk_kernel *b) {
  uint32_t of_epilogues = QK_SMALL_RESULTS | QK_FIXED_POINT | QK_UNSIGNED_SUMS;
  return a->nr == b->nr && a->kr == b->kr && !((a->traits ^ b->traits) & ~of_epilogues);
}

/* Whether a kernel of the right role would give the right results. */
static bool suits(const qk_kernel *kernel, const qk_query *q) {
  if (q->layout && !same_layout(kernel, q->layout)) return false;
  if (q->mr && kernel->mr != q->mr) return false;
  if (q->window_columns && kernel->window_columns && kernel->window_columns != q->window_columns)
    return false;
  return !(kernel->traits & q->without_traits);
}

/* Whether it would be fast, and would not take the work from a pinned kernel. */
static bool is_welcome(const qk_kernel *kernel, const qk_query *q) {
  if (q->is_shortcut && qk_required_layout(kernel->algorithm)) return false;
  return !q->most_rows || kernel->mr <= q->most_rows;
}

/* The target's own kernel of this role after k, or its first if k is NULL. */
static const qk_kernel *next_of(const qkern_target *target, qk_role role, const qk_kernel *k) {
  const qk_kernel *table = target->kernels;
  k = k ? k + 1 : table ? table : role;
  for (; table ? k < table + target->kernel_count : k->run != NULL; k++)
    if (table ? k->role == role : k->target == target) return k;
  return NULL;
}

static const qk_kernel *find(const qkern_target *target, const qk_query *q) {
  const qk_kernel *pinned = qk_pinned_kernel(), *after = q->after, *best = NULL;
  for (; target; target = q->not_borrowed ? NULL : target->base)
    for (const qk_kernel *k = NULL; (k = next_of(target, q->role, k));) {
      if (after) {
        if (k == after) after = NULL;
      } else if (suits(k, q)) {
        if (k == pinned) return k;
        if (!best && is_welcome(k, q)) best = k;
        if (best && !pinned) return best;
      }
    }
  return best;
}

const qk_kernel *qk_find_kernel(const qkern_target *target, const qk_query *q) {
  const qk_kernel *found = find(target, q);
  if (found) QK_OBSERVE(QK_USES, found->name, 0);
  return found;
}

const qk_kernel *qk_best_kernel(const qkern_target *target, qk_role role) {
  return qk_find_kernel(target, &(qk_query){.role = role});
}

bool qk_is_algorithm_wanted(const char *algorithm, bool pays) {
  const qk_kernel *pinned = qk_pinned_kernel();
  return pinned && *pinned->algorithm ? strcmp(pinned->algorithm, algorithm) == 0 : pays;
}

const qk_kernel *qk_required_layout(const char *algorithm) {
  const qk_kernel *pinned = qk_pinned_kernel();
  bool has_tile = pinned && pinned->nr; /* one without, such as row_sums, serves any layout */
  return has_tile && strcmp(pinned->algorithm, algorithm) == 0 ? pinned : NULL;
}

bool qk_is_role_pinned(qk_role role) {
  const qk_kernel *pinned = qk_pinned_kernel();
  return pinned && pinned->role == role;
}
