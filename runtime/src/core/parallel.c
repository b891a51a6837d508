/* Splitting a plan's tasks over threads. */
#include "core/parallel.h"

#include "core/float_mode.h"
#include "core/plan.h"

size_t qk_plan_workers_of(const qkern_context *context, qk_plan *plan, double cycles,
                          double least) {
  double worth = cycles / least;
  plan->cycles = cycles;
  if (worth < 2) return plan->workers = 1;
  size_t threads = context && context->threads ? context->threads : qkern_num_threads();
  return plan->workers = worth < (double)threads ? (size_t)worth : threads;
}

size_t qk_plan_workers(const qkern_context *context, qk_plan *plan, double cycles) {
  return qk_plan_workers_of(context, plan, cycles, QK_CYCLES_WORTH_A_THREAD);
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

/* Tasks are numbered in the order of their rows, and dealt out in runs, so a worker mostly reads
 * what it wrote in the layer before. One that is done with its own share helps with the others.
 *
 *   tasks   | 0 1 2 3 | 4 5 6 7 |
 *   worker    0         1
 */
enum { MOST_SHARES = 16 }; /* more workers than this have one between them */

typedef struct {
  _Alignas(QK_CACHE_LINE) _Atomic size_t next;
  size_t end;
} share;

typedef struct {
  const qk_plan *plan;
  qk_task task;
  size_t workers, share_count;
  qk_run run; /* a copy, which saves each worker a wait for another cache line */
  share shares[MOST_SHARES];
} queue;

static qkern_status take_tasks(queue *q, size_t worker) {
  QK_IN_DEFAULT_FLOAT_MODE(take_tasks(q, worker)); /* a caller's own threads can be in any mode */
  char *scratch = open_scratch(q->plan, &q->run, worker);
  for (size_t n = 0, own = worker * q->share_count / q->workers; n < q->share_count; n++) {
    share *s = &q->shares[(own + n) % q->share_count];
    for (size_t i; atomic_load(&s->next) < s->end && (i = atomic_fetch_add(&s->next, 1)) < s->end;)
      q->task(q->plan, &q->run, i, scratch);
  }
  return QKERN_OK;
}

/* A worker that cannot leave its mode takes no task. */
static void work(void *q, size_t worker) { take_tasks(q, worker); }

/* False if no worker took a task. Not inlined, so that one thread does not need its stack. */
__attribute__((noinline)) static bool run_on_workers(const qk_plan *plan, qk_task task,
                                                     const qk_run *run, size_t workers) {
  queue q;
  q.plan = plan, q.task = task, q.run = *run;
  q.workers = workers, q.share_count = qk_min(workers, MOST_SHARES);
  for (size_t n = 0, first = 0; n < q.share_count; first = q.shares[n++].end) {
    atomic_init(&q.shares[n].next, first);
    q.shares[n].end = first + qk_divide_up(plan->tasks - first, q.share_count - n);
  }
  const qkern_context *context = run->context;
  if (context && context->parallel_for)
    context->parallel_for(context->user, work, &q, workers);
  else
    qk_pool_run(work, &q, workers);
  return atomic_load(&q.shares[0].next);
}

void qk_run_tasks(const qk_plan *plan, qk_task task, const qk_run *run) {
  const qkern_context *context = run->context;
  size_t workers = plan->workers;
  if (context && context->threads) workers = qk_min(workers, context->threads);
  if (workers > 1 && run_on_workers(plan, task, run, workers)) return;
  char *scratch = open_scratch(plan, run, 0);
  for (size_t i = 0; i < plan->tasks; i++) task(plan, run, i, scratch);
}
