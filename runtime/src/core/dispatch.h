/* Finding and calling kernels. The tables are generated from the catalog. */
#ifndef QK_DISPATCH_H
#define QK_DISPATCH_H

#include "core/common.h"

/* The kernels that do one job, for every target. A row with no `run` ends the list. */
typedef const struct qk_kernel *qk_role;

/* A row of the catalog, whose Kernel explains the fields. No kernel has two fields of one union.
 * Keep their order: a folder can still hold a target whose table the first release wrote. */
typedef struct qk_kernel {
  char name[48];      /* arrays, since a pointer in a shared library costs 24 bytes of relocation */
  char algorithm[16]; /* the convolution algorithm that it serves alone, or "" */
  QK_KERNEL_ABI void (*run)(const void *args);
  qk_role role;
  union {
    uint16_t mr; /* the rows of its tile */
    uint16_t winograd_side;
  };
  union {
    uint16_t nr; /* the columns of its tile */
    uint16_t winograd_channels;
    uint16_t window_columns; /* the only width that it pools; 0 is any */
  };
  union {
    uint16_t kr;    /* its step along the depth */
    uint16_t block; /* the elements of a flat array that it takes at a time */
  };
  uint32_t traits;
  const qkern_target *target;
} qk_kernel;

#define QK_DECLARE_ROLE(role) extern const qk_kernel role[];
QK_EACH_ROLE(QK_DECLARE_ROLE)

/* Each target's convolution algorithms, best first. A row with no target ends the list. */
typedef struct qk_algorithm_row {
  const qkern_target *target;
  const struct qk_algorithm *algorithm;
} qk_algorithm_row;
extern const qk_algorithm_row qk_algorithms[];

struct qkern_target {
  const char *name;
  uint32_t features;
  /* A compiled model's target has these three in place of rows in the lists above, and so has a
   * table from the first release. */
  const qk_kernel *kernels;
  size_t kernel_count;
  const struct qk_algorithm *const *algorithms;
  const qkern_target *base; /* supplies the kernels that this one lacks */
  struct {
    double winograd, direct; /* products in a cycle for each lane; 0 if it has no Winograd */
  } rates;
};

extern const qkern_target *const qk_targets[]; /* best first, then NULL */

uint32_t qk_cpu_features(void);
bool qk_cpu_runs(const qkern_target *target);
const qkern_target *qk_target(const qkern_context *context);

/* What a kernel is wanted for. Every field but the role may be left out. */
typedef struct qk_query {
  qk_role role;
  const qk_kernel *layout; /* it must take the packed data that this kernel takes */
  const qk_kernel *after;  /* an earlier answer, to go through all of them */
  size_t mr;               /* its tile must have just these rows */
  size_t most_rows;        /* a taller tile would give the same results, but waste its rows */
  size_t window_columns;   /* it must pool windows of this width, or QK_EVERY_WIDTH */
  uint32_t without_traits;
  bool not_borrowed; /* it must be the target's own */
  bool is_shortcut;  /* other kernels of its algorithm do its work if there is none */
} qk_query;

#define QK_EVERY_WIDTH SIZE_MAX

/* The best kernel that suits, from the target or else from its bases. NULL if none does.
 * A compiled folder holds just the kernels that planning its models found. So only a planner may
 * ask, what it asks must not depend on the thread count or the size of a pointer, and a run must
 * reach each kernel through a pointer to its row, in a plan or in packed weights. */
const qk_kernel *qk_find_kernel(const qkern_target *target, const qk_query *query);
/* The same, for a query that has only a role. */
const qk_kernel *qk_best_kernel(const qkern_target *target, qk_role role);

/* The verifier tests a kernel by pinning it, which makes it the answer to each query that it suits.
 * A convolution chooses an algorithm and a layout before it asks for kernels, so it puts those two
 * choices through these functions. With nothing pinned they give `pays` and NULL. */
bool qk_is_algorithm_wanted(const char *algorithm, bool pays);
const qk_kernel *qk_required_layout(const char *algorithm);
/* An operator asks this before it leaves the work of that role to another. */
bool qk_is_role_pinned(qk_role role);

#ifdef QKERN_CHECKED
/* The verifier's build has these. It watches every call. */
const qk_kernel *qk_pinned_kernel(void);
void qk_call(const qk_kernel *kernel, const void *args);
#else
static inline void qk_call(const qk_kernel *kernel, const void *args) { kernel->run(args); }
#endif

#endif
