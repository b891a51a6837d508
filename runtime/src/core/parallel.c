/* Splitting a plan's tasks over threads. */
#include "core/parallel.h"

#include "core/float_mode.h"
#include "core/plan.h"

size_t qk_plan_workers(const qkern_context *context, qk_plan *plan, double cycles) {
  double worth = cycles / QK_CYCLES_WORTH_A_THREAD;
  plan->cycles = cycles;
  if (!qk_is_worth_threads(cycles)) return plan->workers = 1;
  size_t threads = context && context->threads ? context->threads : qkern_num_threads();
  return plan->workers = worth < (double)threads ? (size_t)worth : threads;
}

void qk_plan_tasks(qk_plan *plan, qk_task task, size_t tasks, size_t worker_scratch) {
  plan->task = task;
  plan->tasks = tasks;
  plan->workers = qk_max(1, qk_min(plan->workers, tasks));
  plan->worker_scratch = qk_round_up(worker_scratch, QK_WIDEST_VECTOR);
  plan->scratch_size = qk_mul(plan->workers, plan->worker_scratch);
}

static char *open_scratch(const qk_plan *plan, const qk_run *run, size_t worker) {
  if (!plan->worker_scratch) return NULL;
  return memset(run->scratch + worker * plan->worker_scratch, 0, QK_WIDEST_VECTOR);
}

typedef struct {
  const qk_plan *plan;
  const qk_run *run;
  qk_task task;
  _Atomic size_t next;
} queue;

static qkern_status take_tasks(queue *q, size_t worker) {
  QK_IN_DEFAULT_FLOAT_MODE(take_tasks(q, worker)); /* a caller's own threads can be in any mode */
  char *scratch = open_scratch(q->plan, q->run, worker);
  for (size_t i; (i = atomic_fetch_add(&q->next, 1)) < q->plan->tasks;)
    q->task(q->plan, q->run, i, scratch);
  return QKERN_OK;
}

/* A worker that cannot leave its mode takes no task. */
static void work(void *q, size_t worker) { take_tasks(q, worker); }

void qk_run_tasks(const qk_plan *plan, qk_task task, const qk_run *run) {
  const qkern_context *context = run->context;
  size_t workers = plan->workers;
  if (context && context->threads) workers = qk_min(workers, context->threads);
  if (workers > 1) {
    queue q = {plan, run, task, 0};
    if (context && context->parallel_for)
      context->parallel_for(context->user, work, &q, workers);
    else
      qk_pool_run(work, &q, workers);
    if (atomic_load(&q.next)) return;
  }
  char *scratch = open_scratch(plan, run, 0);
  for (size_t i = 0; i < plan->tasks; i++) task(plan, run, i, scratch);
}
