/* The built-in thread pool. Define QKERN_NO_THREADS to build without it. */
#include "core/system_threads.h"
/* That header chooses what the system's headers declare, so it comes first. */
#include <stdatomic.h>

#include "core/parallel.h"

enum { MAX_THREADS = 1024 };

static _Atomic size_t chosen_threads;
static _Atomic size_t programs; /* that are running, and want the helpers kept awake */

qkern_status qkern_set_num_threads(size_t threads) {
  QK_REQUIRE(threads <= MAX_THREADS, "threads is %zu; at most %d are allowed", threads,
             MAX_THREADS);
  atomic_store(&chosen_threads, threads);
  return QKERN_OK;
}

#ifndef QK_HAS_THREADS

static size_t usable_cpus(void) { return 1; }
static size_t qk_nanoseconds(void) { return 0; }

static bool share_out(qkern_task task, void *argument, size_t count) {
  (void)task, (void)argument, (void)count;
  return false;
}

#else

/* A poll takes a microsecond or two. Layers follow each other closely, so a helper polls for a
 * while before it sleeps, and for longer while a program is between two of its steps. */
enum { PAUSES_IN_A_POLL = 32, POLLS_BEFORE_SLEEP = 100, POLLS_IN_A_PROGRAM = 5000 };

static size_t usable_cpus(void) {
  return qk_max(1, qk_min(qk_min(qk_allowed_cpus(), qk_cpu_quota()), MAX_THREADS));
}

/*            the caller posts          the helper accepts
 *    IDLE  -------------------> POSTED -------------------> RUNNING --> IDLE
 *          <-------------------
 *         the caller, if it gets there first
 */
enum { IDLE, POSTED, RUNNING, CLOSING };

/* All that one helper and the caller share, apart from other helpers' cache lines. A helper always
 * gets the same index, so what it wrote for one layer is in its cache for the next. */
typedef struct {
  _Alignas(QK_CACHE_LINE) _Atomic size_t state;
  _Atomic size_t is_asleep;
  qkern_task task;
  void *argument;
  qk_condition wake;
  qk_thread thread;
} seat;

static seat seats[MAX_THREADS - 1];

static struct {
  _Alignas(QK_CACHE_LINE) _Atomic size_t claimed; /* by one caller at a time, who alone may post */
  size_t helpers;
  qk_lock lock; /* only for falling asleep and for waking */
} pool = {.lock = QK_NEW_LOCK};

static bool move(seat *s, size_t from, size_t to) {
  return atomic_compare_exchange_strong(&s->state, &from, to);
}

/* Whether the seat has left this state. It yields, in case the other side waits for this CPU. */
static bool poll_once(seat *s, size_t state) {
  for (int i = 0; i < PAUSES_IN_A_POLL; i++, qk_pause())
    if (atomic_load(&s->state) != state) return true;
  qk_yield();
  return false;
}

/* Each side writes its own word and then reads the other's, so one of them sees both. */
static void post(seat *s, size_t state) {
  atomic_store(&s->state, state);
  if (!atomic_load(&s->is_asleep) || !atomic_exchange(&s->is_asleep, 0)) return;
  qk_take(&pool.lock); /* so that the helper is not between its last look and its sleep */
  qk_give(&pool.lock);
  qk_wake_one(&s->wake);
}

/* It may return early. A helper that is woken too late for one post is in time for the next. */
static void wait_for_post(seat *s) {
  for (int i = 0; i < (atomic_load(&programs) ? POLLS_IN_A_PROGRAM : POLLS_BEFORE_SLEEP); i++)
    if (poll_once(s, IDLE)) return;
  qk_take(&pool.lock);
  atomic_store(&s->is_asleep, 1);
  if (atomic_load(&s->state) == IDLE) qk_sleep(&s->wake, &pool.lock);
  atomic_store(&s->is_asleep, 0);
  qk_give(&pool.lock);
}

static QK_THREAD_RESULT help(void *own) {
  for (seat *s = own; atomic_load(&s->state) != CLOSING; wait_for_post(s))
    if (move(s, POSTED, RUNNING)) {
      s->task(s->argument, (size_t)(s - seats) + 1);
      atomic_store(&s->state, IDLE);
    }
  return 0;
}

static bool start_helper(seat *s) {
  *s = (seat){.state = IDLE, .wake = QK_NEW_CONDITION};
  return qk_start_thread(&s->thread, help, s);
}

#ifdef QK_HAS_PTHREADS

/* A forked child has the pool's memory and none of its threads. */
static void forget_helpers(void) {
  pool.lock = (qk_lock)QK_NEW_LOCK;
  pool.helpers = 0;
  atomic_store(&programs, 0);
  atomic_store(&pool.claimed, 0);
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_helpers);
}

/* The library may be part of a plugin, and dlclose is then about to unmap the helpers' code. If the
 * pool is in use, the process is exiting instead, and need not wait. It stays claimed for good. */
__attribute__((destructor)) static void end_helpers(void) {
  if (atomic_exchange(&pool.claimed, 1)) return;
  for (size_t i = 0; i < pool.helpers; i++) post(&seats[i], CLOSING);
  while (pool.helpers) pthread_join(seats[--pool.helpers].thread, NULL);
}

#endif

/* False if another caller has the helpers: waiting for them would gain nothing. */
static bool share_out(qkern_task task, void *argument, size_t count) {
  if (atomic_exchange(&pool.claimed, 1)) return false;
  size_t wanted = qk_min(count, MAX_THREADS) - 1;
  while (pool.helpers < wanted && start_helper(&seats[pool.helpers])) pool.helpers++;
  size_t posted = qk_min(wanted, pool.helpers);
  for (seat *s = seats; s < seats + posted; s++) {
    s->task = task, s->argument = argument;
    post(s, POSTED);
  }
  task(argument, 0);
  /* The caller stands in for a helper that is late, or that the system refused to start. */
  for (size_t i = 1; i < count; i++)
    if (i > posted ||
        (atomic_load(&seats[i - 1].state) == POSTED && move(&seats[i - 1], POSTED, IDLE)))
      task(argument, i);
  for (seat *s = seats; s < seats + posted; s++)
    while (!poll_once(s, RUNNING)) continue;
  atomic_store(&pool.claimed, 0);
  return true;
}

#endif

void qk_pool_run(qkern_task task, void *argument, size_t count) {
  if (share_out(task, argument, count)) return;
  for (size_t i = 0; i < count; i++) task(argument, i);
}

void qk_pool_keep_awake(bool is_starting) {
  atomic_fetch_add(&programs, is_starting ? 1 : SIZE_MAX);
}

size_t qk_pool_nanoseconds(void) { return qk_nanoseconds(); }

size_t qkern_num_threads(void) {
  size_t chosen = atomic_load(&chosen_threads);
  return chosen ? chosen : usable_cpus();
}
