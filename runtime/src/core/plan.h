/* Every operator is split in two. Planning looks at shapes and scales: it chooses kernels, cuts the
 * work into tasks and says how much scratch they need. Running takes pointers, and neither chooses
 * nor allocates. A public function plans and runs once; a program keeps its plans. */
#ifndef QK_PLAN_H
#define QK_PLAN_H

#include <stdatomic.h>

#include "core/dispatch.h"
#include "core/steps.h"

/* What to plan. An operator with a third tensor, such as add's second operand, has it in `other`.
 */
typedef struct qk_operands {
  const qkern_tensor *y, *x, *other;
  const void *params;
} qk_operands;

/* The memory of one run. */
typedef struct qk_run {
  const qkern_context *context; /* for its threads */
  void *y;
  const void *x;
  void *other;
  char *scratch;                      /* the plan's scratch_size bytes, aligned for any vector */
  const void *more[QK_MORE_OPERANDS]; /* for the few operators that read more than two tensors */
} qk_run;

/* Each worker has its own aligned scratch, zeroed for its first QK_WIDEST_VECTOR bytes, which it
 * keeps from one task to the next. */
typedef void (*qk_task)(const void *plan, const qk_run *run, size_t index, void *scratch);

/* The head of each operator's own struct. Runs never change it, so threads may share it. */
typedef struct qk_plan {
  qkern_status (*run)(const void *plan, const qk_run *run); /* NULL: just the tasks */
  qk_task task;
  size_t tasks, workers, worker_scratch;
  size_t scratch_size;
  double cycles;                     /* a rough guess, for one thread */
  const qk_kernel *kernel;           /* that does most of the work, or NULL, for users to see */
  const char *algorithm;             /* of a layer, likewise */
  struct qk_plan *parts, *next_part; /* the plans that this one runs, and frees */
  void *owned;                       /* memory that is freed with it, */
  _Atomic(void *) *spare;            /* or left here for the next call, if this is not NULL */
} qk_plan;

/* *plan starts as NULL, and stays so if there is nothing to do. The caller frees it even after a
 * failure, so a planner never has to clean up. It keeps no pointer into the operands. */
typedef qkern_status qk_planner(const qkern_context *context, const qk_operands *operands,
                                qk_plan **plan);

/* Sets *plan to `size` zeroed bytes, and returns them. NULL if there is no memory. */
void *qk_new_plan(size_t size, qk_plan **plan);
/* Makes `part`, which may be NULL, one of the plan's parts, and passes the status on. */
qkern_status qk_adopt(qk_plan *plan, qk_plan *const *part, qkern_status status);
/* The same, for a part that runs in place of another, and so adds no time. */
qkern_status qk_adopt_alternative(qk_plan *plan, qk_plan *const *part, qkern_status status);
/* With `recycle`, the layer that it was made for must still exist. */
void qk_free_plan(qk_plan *plan, bool recycle);

/* Less than this is finished before another thread could start: one that may be asleep, and one
 * that a program keeps awake. */
#define QK_CYCLES_WORTH_A_THREAD 40e3
#define QK_CYCLES_WORTH_A_WAITING_THREAD 6e3

/* Sets and returns how many threads a job of about this many CPU cycles is worth. */
size_t qk_plan_workers(const qkern_context *context, qk_plan *plan, double cycles);
/* The same, if each of them needs `least` cycles to be worth it. */
size_t qk_plan_workers_of(const qkern_context *context, qk_plan *plan, double cycles, double least);
void qk_plan_tasks(qk_plan *plan, qk_task task, size_t tasks, size_t worker_scratch);

qkern_status qk_run_plan(const qk_plan *plan, const qk_run *run);
/* Calls task(plan, run, i, scratch) for each of the plan's tasks, on its workers. */
void qk_run_tasks(const qk_plan *plan, qk_task task, const qk_run *run);

/* A compiled folder has some public operators for its models' sake, but not their kernels. */
static inline qkern_status qk_require_all_kernels(void) {
#ifdef QK_ONLY_MODELS
  return qk_fail(QKERN_UNSUPPORTED, "this library only runs models; see `qkern generate`");
#else
  return QKERN_OK;
#endif
}

/* The whole of a public function: plans, and runs on the data of the operands. */
qkern_status qk_run_once(const qkern_context *context, qk_planner *planner,
                         const qk_operands *operands);
/* Its second half: finds scratch, runs the plan if `status` is fine, and frees it. */
qkern_status qk_use_up(qk_plan *plan, qk_run *run, qkern_status status);

#endif
