/* The little that the thread pool needs from Windows or from POSIX. A build with neither, or with
 * QKERN_NO_THREADS, leaves QK_HAS_THREADS undefined. Include this before any other header. */
#ifndef QK_SYSTEM_THREADS_H
#define QK_SYSTEM_THREADS_H

#if defined(QKERN_NO_THREADS)

#elif defined(_WIN32)

#define QK_HAS_THREADS
#define WIN32_LEAN_AND_MEAN
#include <stdbool.h>
#include <windows.h>

typedef HANDLE qk_thread;
typedef SRWLOCK qk_lock;
typedef CONDITION_VARIABLE qk_condition;
#define QK_NEW_LOCK SRWLOCK_INIT
#define QK_NEW_CONDITION CONDITION_VARIABLE_INIT
#define QK_THREAD_RESULT DWORD WINAPI

static inline void qk_take(qk_lock *lock) { AcquireSRWLockExclusive(lock); }
static inline void qk_give(qk_lock *lock) { ReleaseSRWLockExclusive(lock); }
static inline void qk_wake_one(qk_condition *condition) { WakeConditionVariable(condition); }
static inline void qk_yield(void) { SwitchToThread(); }

static inline size_t qk_nanoseconds(void) {
  LARGE_INTEGER now, rate;
  QueryPerformanceCounter(&now), QueryPerformanceFrequency(&rate);
  return (size_t)(LONGLONG)((double)now.QuadPart * 1e9 / (double)rate.QuadPart);
}

static inline void qk_sleep(qk_condition *condition, qk_lock *lock) {
  SleepConditionVariableSRW(condition, lock, INFINITE, 0);
}

/* A DLL may not wait for threads while it is being unloaded, so one that has any stays loaded. */
static inline bool qk_start_thread(qk_thread *thread, LPTHREAD_START_ROUTINE body, void *argument) {
  static const WCHAR in_this_module;
  DWORD pin = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  HMODULE module;
  return GetModuleHandleExW(pin, &in_this_module, &module) &&
         (*thread = CreateThread(NULL, 0, body, argument, 0, NULL)) != NULL;
}

static inline size_t qk_allowed_cpus(void) {
  DWORD_PTR allowed = 0, present;
  size_t count = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  for (; allowed; allowed &= allowed - 1) count++;
  return count;
}

#elif defined(__unix__) || defined(__APPLE__)

#define QK_HAS_THREADS
#define QK_HAS_PTHREADS
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define _DARWIN_C_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

typedef pthread_t qk_thread;
typedef pthread_mutex_t qk_lock;
typedef pthread_cond_t qk_condition;
#define QK_NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define QK_NEW_CONDITION PTHREAD_COND_INITIALIZER
#define QK_THREAD_RESULT void *

static inline void qk_take(qk_lock *lock) { pthread_mutex_lock(lock); }
static inline void qk_give(qk_lock *lock) { pthread_mutex_unlock(lock); }
static inline void qk_wake_one(qk_condition *condition) { pthread_cond_signal(condition); }
static inline void qk_yield(void) { sched_yield(); }

static inline size_t qk_nanoseconds(void) {
  struct timespec now = {0, 0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (size_t)now.tv_sec * 1000000000 + (size_t)now.tv_nsec;
}

static inline void qk_sleep(qk_condition *condition, qk_lock *lock) {
  pthread_cond_wait(condition, lock);
}

/* Signals from outside are for the application's threads, so the new one blocks them. It must not
 * block those that its own instructions raise: the process would die without its handler running.
 */
static inline bool qk_start_thread(qk_thread *thread, void *(*body)(void *), void *argument) {
  static const unsigned char faults[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGTRAP, SIGSYS};
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults; i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  bool started = pthread_create(thread, NULL, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

static inline size_t qk_allowed_cpus(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (size_t)CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (size_t)online : 0;
}

#endif

/* Waits for some tens of cycles, and leaves the core to its other hardware thread. */
static inline void qk_pause(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("isb"); /* on most cores `yield` takes no time at all */
#endif
}

#endif
