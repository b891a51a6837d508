/* Splitting an operator over threads. */
#ifndef QK_PARALLEL_H
#define QK_PARALLEL_H

#include "core/common.h"

/* How many threads a job of about this many CPU cycles is worth. */
size_t qk_workers(const qkern_context *context, double cycles);

/* Runs task(job, i, scratch) for each i below `tasks`. Each worker has its own aligned scratch,
 * zeroed for its first QK_WIDEST_VECTOR bytes, which it keeps from one task to the next. */
typedef void (*qk_task)(const void *job, size_t index, void *scratch);
qkern_status qk_parallel(const qkern_context *context, size_t workers, size_t tasks,
                         size_t scratch_size, qk_task task, const void *job);

/* Calls task(argument, i) for each i below count, on the built-in pool. */
void qk_pool_run(qkern_task task, void *argument, size_t count);

/* The CPUs that a container's limit on time amounts to, rounded up. SIZE_MAX if there is none. */
size_t qk_cpu_quota(void);

#endif
