/* The built-in thread pool. Define QKERN_NO_THREADS to build without it. */
#include "core/system_threads.h"
/* That header chooses what the system's headers declare, so it comes first. */
#include <stdatomic.h>

#include "core/parallel.h"

enum { MAX_THREADS = 1024 };

static _Atomic size_t chosen_threads;

qkern_status qkern_set_num_threads(size_t threads) {
  QK_REQUIRE(threads <= MAX_THREADS, "threads is %zu; at most %d are allowed", threads,
             MAX_THREADS);
  atomic_store(&chosen_threads, threads);
  return QKERN_OK;
}

#ifndef QK_HAS_THREADS

static size_t usable_cpus(void) { return 1; }

static bool share_out(qkern_task task, void *argument, size_t count) {
  (void)task, (void)argument, (void)count;
  return false;
}

#else

/* Layers follow each other closely, so a helper polls for about 100 us before it sleeps. */
enum { POLLS_BEFORE_SLEEP = 300 };

static size_t usable_cpus(void) {
  return qk_max(1, qk_min(qk_min(qk_allowed_cpus(), qk_cpu_quota()), MAX_THREADS));
}

static struct {
  _Atomic size_t claimed; /* by one caller at a time, who alone may start or end helpers */
  size_t helpers;
  qk_lock lock; /* guards the fields below that are not atomic */
  qk_condition wake;
  bool closing;
  qkern_task task;
  void *argument;
  size_t next, count;
  _Atomic size_t posted, running;
} pool = {.lock = QK_NEW_LOCK, .wake = QK_NEW_CONDITION};

static qk_thread helpers[MAX_THREADS];

/* Takes tasks until none is left. Called and returns with the lock held. */
static void take_tasks(void) {
  while (pool.next < pool.count) {
    qkern_task task = pool.task;
    void *argument = pool.argument;
    size_t index = pool.next++;
    atomic_fetch_add(&pool.running, 1);
    qk_give(&pool.lock);
    task(argument, index);
    atomic_fetch_sub(&pool.running, 1);
    qk_take(&pool.lock);
  }
}

static QK_THREAD_RESULT help(void *unused) {
  (void)unused;
  qk_take(&pool.lock);
  while (!pool.closing) {
    take_tasks();
    size_t seen = atomic_load(&pool.posted);
    qk_give(&pool.lock);
    for (int i = 0; i < POLLS_BEFORE_SLEEP && atomic_load(&pool.posted) == seen; i++) qk_yield();
    qk_take(&pool.lock);
    while (pool.next >= pool.count && !pool.closing) qk_sleep(&pool.wake, &pool.lock);
  }
  qk_give(&pool.lock);
  return 0;
}

static void wake(size_t count) {
  atomic_fetch_add(&pool.posted, 1);
  for (size_t i = 0; i < count; i++) qk_wake_one(&pool.wake);
}

#ifdef QK_HAS_PTHREADS

/* A forked child has the pool's memory and none of its threads. */
static void forget_helpers(void) {
  pool.lock = (qk_lock)QK_NEW_LOCK;
  pool.wake = (qk_condition)QK_NEW_CONDITION;
  pool.helpers = pool.next = pool.count = 0;
  atomic_store(&pool.running, 0);
  atomic_store(&pool.claimed, 0);
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_helpers);
}

/* The library may be part of a plugin, and dlclose is then about to unmap the helpers' code. If the
 * pool is in use, the process is exiting instead, and need not wait. It stays claimed for good. */
__attribute__((destructor)) static void end_helpers(void) {
  if (atomic_exchange(&pool.claimed, 1)) return;
  qk_take(&pool.lock);
  pool.closing = true;
  wake(pool.helpers);
  qk_give(&pool.lock);
  while (pool.helpers) pthread_join(helpers[--pool.helpers], NULL);
}

#endif

/* False if another caller has the helpers: waiting for them would gain nothing. */
static bool share_out(qkern_task task, void *argument, size_t count) {
  if (atomic_exchange(&pool.claimed, 1)) return false;
  size_t wanted = qk_min(count, MAX_THREADS) - 1;
  /* If the system refuses a thread, the others do its share. */
  while (pool.helpers < wanted && qk_start_thread(&helpers[pool.helpers], help)) pool.helpers++;
  qk_take(&pool.lock);
  pool.task = task;
  pool.argument = argument;
  pool.next = 0;
  pool.count = count;
  wake(wanted);
  take_tasks();
  qk_give(&pool.lock);
  while (atomic_load(&pool.running)) qk_yield();
  atomic_store(&pool.claimed, 0);
  return true;
}

#endif

void qk_pool_run(qkern_task task, void *argument, size_t count) {
  if (share_out(task, argument, count)) return;
  for (size_t i = 0; i < count; i++) task(argument, i);
}

size_t qkern_num_threads(void) {
  size_t chosen = atomic_load(&chosen_threads);
  return chosen ? chosen : usable_cpus();
}
