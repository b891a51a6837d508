/* The threads that the runtime has of its own. */
#ifndef QK_PARALLEL_H
#define QK_PARALLEL_H

#include "core/common.h"

/* Calls task(argument, i) for each i below count, on the built-in pool. */
void qk_pool_run(qkern_task task, void *argument, size_t count);
/* Between a call with true and one with false, idle helpers wait much longer before they sleep. */
void qk_pool_keep_awake(bool is_starting);
/* A clock that wraps, for timing the pool's work. It stands still in a build without threads. */
size_t qk_pool_nanoseconds(void);

/* The CPUs that a container's limit on time amounts to, rounded up. SIZE_MAX if there is none. */
size_t qk_cpu_quota(void);

#endif
