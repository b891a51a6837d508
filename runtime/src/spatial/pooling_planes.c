/* The averages of many planes of one channel. Each plane is a run of codes, which the kernel for
 * the sums of rows adds up. Another rounds the sums, a vector at a time. */
#include "gemm/choices.h"
#include "spatial/pooling.h"

enum { MOST_PLANES = 256, FEWEST_PLANES = 8, TASK_BYTES = 32 << 10 };

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  (void)scratch;
  const qk_pooling *job = plan;
  size_t size = job->x.height * job->x.width, first = task * job->images_per_task;
  size_t count = qk_min(job->images_per_task, job->x.batch - first);
  const uint8_t *planes[MOST_PLANES];
  int32_t sums[MOST_PLANES];
  uint8_t codes[MOST_PLANES];
  for (size_t i = 0; i < count; i++) planes[i] = qk_at(run->x, (first + i) * size);
  struct qk_row_sums_args summing =
      qk_summing(job->head.kernel, 1, size, job->x.dtype == QKERN_INT8);
  summing.m = count, summing.rows = planes, summing.sums = sums;
  qk_call(job->head.kernel, &summing);

  struct qk_pool_args args = {.x = (const uint8_t *)sums,
                              .y = codes,
                              .channels = qk_round_up(count, job->any_width->block),
                              .rows = job->x.height,
                              .columns = job->x.width,
                              .output = &job->output};
  memset(sums + count, 0, (args.channels - count) * sizeof *sums);
  job->scale(job,
             (double)qk_window_at(&job->down, 0).padded_taps *
                 (double)qk_window_at(&job->across, 0).padded_taps,
             &args);
  qk_call(job->any_width, &args);
  memcpy(qk_at(run->y, first), codes, count);
}

static bool is_one_window(const qk_pool_axis *axis) {
  return axis->outputs == 1 && qk_window_at(axis, 0).taps == axis->inputs;
}

bool qk_prefer_planes(const qkern_context *context, qk_pooling *job) {
  const qkern_target *target = qk_target(context);
  size_t size = job->x.height * job->x.width, planes = job->x.batch;
  if (job->x.channels != 1 || planes < FEWEST_PLANES || qk_is_role_pinned(job->role) ||
      !is_one_window(&job->down) || !is_one_window(&job->across))
    return false;
  const qk_kernel *sums = qk_best_kernel(target, QK_ROW_SUMS);
  if (size < sums->block) return false;
  job->head.kernel = sums;
  job->any_width = qk_best_kernel(target, job->of_sums);
  job->images_per_task = qk_min(MOST_PLANES, qk_divide_up(TASK_BYTES, size));
  qk_plan_workers(context, &job->head, (double)planes * (8 + (double)size / 20));
  qk_plan_tasks(&job->head, run_task, qk_divide_up(planes, job->images_per_task), 0);
  return true;
}
