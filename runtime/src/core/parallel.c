#include "core/parallel.h"

#include <stdatomic.h>

#include "core/float_mode.h"

/* Less than this is finished before another thread could start. */
#define CYCLES_WORTH_A_THREAD 40e3

size_t qk_workers(const qkern_context *context, double cycles) {
  double worth = cycles / CYCLES_WORTH_A_THREAD;
  if (worth < 2) return 1;
  size_t threads = context && context->threads ? context->threads : qkern_num_threads();
  return worth < (double)threads ? (size_t)worth : threads;
}

typedef struct {
  qk_task task;
  const void *job;
  size_t tasks, scratch_size;
  char *scratch;
  _Atomic size_t next;
} queue;

static qkern_status take_tasks(queue *q, size_t worker) {
  QK_IN_DEFAULT_FLOAT_MODE(take_tasks(q, worker)); /* a caller's own threads can be in any mode */
  char *scratch = q->scratch ? q->scratch + worker * q->scratch_size : NULL;
  if (scratch) memset(scratch, 0, QK_WIDEST_VECTOR);
  for (size_t i; (i = atomic_fetch_add(&q->next, 1)) < q->tasks;) q->task(q->job, i, scratch);
  return QKERN_OK;
}

/* A worker that cannot leave its mode takes no task. */
static void work(void *q, size_t worker) { take_tasks(q, worker); }

qkern_status qk_parallel(const qkern_context *context, size_t workers, size_t tasks,
                         size_t scratch_size, qk_task task, const void *job) {
  workers = qk_max(1, qk_min(workers, tasks));
  queue q = {task, job, tasks, qk_round_up(scratch_size, QK_WIDEST_VECTOR), NULL, 0};
  if (scratch_size && !(q.scratch = qk_allocate(qk_mul(workers, q.scratch_size))))
    return qk_no_memory();
  if (workers > 1 && context && context->parallel_for)
    context->parallel_for(context->user, work, &q, workers);
  else if (workers > 1)
    qk_pool_run(work, &q, workers);
  if (atomic_load(&q.next) == 0) work(&q, 0);
  qk_release(q.scratch);
  return QKERN_OK;
}
