/* The built-in thread pool. Define QKERN_NO_THREADS to build without pthreads. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <stdatomic.h>

#include "parallel.h"

enum { MAX_THREADS = 1024 };

static _Atomic size_t chosen_threads;

qkern_status qkern_set_num_threads(size_t threads) {
  QK_REQUIRE(threads <= MAX_THREADS, "threads is %zu; at most %d are allowed", threads,
             MAX_THREADS);
  atomic_store(&chosen_threads, threads);
  return QKERN_OK;
}

#if defined(QKERN_NO_THREADS) || !(defined(__unix__) || defined(__APPLE__))

static size_t usable_cpus(void) { return 1; }

void qk_pool_run(void *unused, qkern_task task, void *argument, size_t count) {
  (void)unused;
  for (size_t i = 0; i < count; i++) task(argument, i);
}

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

/* Layers follow each other closely, so a helper polls for about 100 us before it sleeps. */
enum { POLLS_BEFORE_SLEEP = 300 };

static size_t usable_cpus(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (size_t)CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 1 ? qk_min((size_t)online, MAX_THREADS) : 1;
}

static struct {
  pthread_mutex_t lock; /* guards every field that is not atomic */
  pthread_cond_t wake;
  size_t helpers;
  bool busy;
  qkern_task task;
  void *argument;
  size_t next, count;
  _Atomic size_t posted, running;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

/* Takes tasks until none is left. Called and returns with the lock held. */
static void take_tasks(void) {
  while (pool.next < pool.count) {
    qkern_task task = pool.task;
    void *argument = pool.argument;
    size_t index = pool.next++;
    atomic_fetch_add(&pool.running, 1);
    pthread_mutex_unlock(&pool.lock);
    task(argument, index);
    atomic_fetch_sub(&pool.running, 1);
    pthread_mutex_lock(&pool.lock);
  }
}

static void *helper(void *unused) {
  pthread_mutex_lock(&pool.lock);
  for (;;) {
    take_tasks();
    size_t seen = atomic_load(&pool.posted);
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < POLLS_BEFORE_SLEEP && atomic_load(&pool.posted) == seen; i++) sched_yield();
    pthread_mutex_lock(&pool.lock);
    while (pool.next >= pool.count) pthread_cond_wait(&pool.wake, &pool.lock);
  }
  return unused;
}

/* A forked child has the pool's memory and none of its threads. */
static void forget_helpers(void) {
  pool.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  pool.wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  pool.helpers = pool.next = pool.count = 0;
  pool.busy = false;
  atomic_store(&pool.running, 0);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_helpers); }

/* If the system refuses a thread, the others do its share. */
static void start_helpers(size_t wanted) {
  sigset_t all, before; /* signals are for the application's threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; pool.helpers < wanted; pool.helpers++) {
    if (pthread_create(&thread, NULL, helper, NULL) != 0) break;
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void qk_pool_run(void *unused, qkern_task task, void *argument, size_t count) {
  (void)unused;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&pool.lock);
  if (pool.busy) { /* another caller has the helpers, and waiting for them would gain nothing */
    pthread_mutex_unlock(&pool.lock);
    for (size_t i = 0; i < count; i++) task(argument, i);
    return;
  }
  size_t wanted = qk_min(count, MAX_THREADS) - 1;
  if (pool.helpers < wanted) start_helpers(wanted);
  pool.busy = true;
  pool.task = task;
  pool.argument = argument;
  pool.next = 0;
  pool.count = count;
  atomic_fetch_add(&pool.posted, 1);
  for (size_t i = 0; i < wanted; i++) pthread_cond_signal(&pool.wake);
  take_tasks();
  pthread_mutex_unlock(&pool.lock);
  while (atomic_load(&pool.running)) sched_yield();
  pthread_mutex_lock(&pool.lock);
  pool.busy = false;
  pthread_mutex_unlock(&pool.lock);
}

#endif

size_t qkern_num_threads(void) {
  size_t chosen = atomic_load(&chosen_threads);
  return chosen ? chosen : usable_cpus();
}
