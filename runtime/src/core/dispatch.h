/* Finding and calling kernels. The tables are generated from the catalog. */
#ifndef QK_DISPATCH_H
#define QK_DISPATCH_H

#include "core/common.h"

typedef struct qk_kernel {
  char name[48];      /* arrays, since a pointer in a shared library costs 24 bytes of relocation */
  char algorithm[16]; /* the convolution algorithm that it serves alone, or "" */
  QK_KERNEL_ABI void (*run)(const void *args);
  qk_role role;
  uint16_t mr, nr, kr;
  uint32_t traits;
} qk_kernel;

struct qk_algorithm;

struct qkern_target {
  const char *name;
  uint32_t features;
  const qk_kernel *kernels;
  size_t kernel_count;
  const struct qk_algorithm *const *algorithms; /* for convolutions: best first, then NULL */
  const qkern_target *base;                     /* supplies the kernels that this one lacks */
  struct {
    double winograd, direct; /* products in a cycle for each lane; 0 if it has no Winograd */
  } rates;
};

extern const qkern_target *const qk_targets[]; /* best first, then NULL */

uint32_t qk_cpu_features(void);
const qkern_target *qk_target(const qkern_context *context);

/* The target's kernels for a role, best first, then its bases'. NULL after the last. */
const qk_kernel *qk_nth_kernel(const qkern_target *target, qk_role role, size_t n);

#ifdef QKERN_CHECKED
/* The verifier's build can insist on one kernel, and watches every call. */
extern const char *const qk_role_names[];
const qk_kernel *qk_pinned_kernel(void);
void qk_call(const qk_kernel *kernel, const void *args);
#else
static inline const qk_kernel *qk_pinned_kernel(void) { return NULL; }
static inline void qk_call(const qk_kernel *kernel, const void *args) { kernel->run(args); }
#endif

/* The pinned kernel, if it has this role. Code that chooses among kernels must honour it. */
static inline const qk_kernel *qk_pinned_for(qk_role role) {
  const qk_kernel *pinned = qk_pinned_kernel();
  return pinned && pinned->role == role ? pinned : NULL;
}

static inline const qk_kernel *qk_best_kernel(const qkern_target *target, qk_role role) {
  return qk_pinned_for(role) ? qk_pinned_for(role) : qk_nth_kernel(target, role, 0);
}

#endif
