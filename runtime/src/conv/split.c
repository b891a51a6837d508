#include "conv/split.h"

enum {
  MOST_EXTRA_TASKS = 7, /* for each worker, so that a quick one can help a slow one */
  /* Bytes a cycle: from the last cache, while multiplying, and from another core's. */
  WEIGHT_RATE = 48,
  CODE_RATE = 12,
};

static double largest_share(size_t pieces, double lacking, size_t ways) {
  return qk_clamp((double)qk_divide_up(pieces, ways) / ((double)pieces - lacking), 0, 1);
}

size_t qk_plan_layer_workers(const qkern_context *context, qk_conv_plan *plan, double cycles) {
  bool are_waiting = plan->job.runs_often && !(context && context->parallel_for);
  return qk_plan_workers_of(
      context, &plan->head, cycles,
      are_waiting ? QK_CYCLES_WORTH_A_WAITING_THREAD : QK_CYCLES_WORTH_A_THREAD);
}

qk_split qk_plan_split(const qkern_context *context, qk_conv_plan *plan, qk_work work) {
  size_t workers = qk_plan_layer_workers(context, plan, work.cycles);
  qk_split best = {1, 1, 0, 0};
  double least = 0, codes = (double)qk_elements(&plan->job.x) + (double)qk_elements(&plan->job.y);
  for (size_t ways = 1; workers > 1 && ways <= workers; ways++) {
    double pixels = largest_share(work.tiles, 0, workers / ways);
    double weights = largest_share(work.columns, work.lacking, ways);
    double cycles = pixels * (work.cycles * weights + work.preparing * (1 - weights)) +
                    weights * (double)work.weight_bytes / WEIGHT_RATE +
                    pixels * (1 - weights) * codes / CODE_RATE;
    if (ways == 1 || cycles < least) least = cycles, best = (qk_split){workers / ways, ways, 0, 0};
  }
  return best;
}

/* Cores seldom run at one speed, so workers end about half a block apart, however evenly they are
 * dealt. Against that, a block takes as long to begin as an eighth of a unit does. */
size_t qk_pixels_for(size_t workers, const qkern_tensor *y, size_t most, size_t unit) {
  if (workers == 1) return most;
  size_t total = y->batch * y->height * y->width, best = most, least = SIZE_MAX;
  size_t fewest = qk_divide_up(qk_divide_up(total, most), workers);
  for (size_t each = fewest; each <= qk_max(fewest + 1, 1 + MOST_EXTRA_TASKS); each++) {
    size_t pixels = qk_divide_up(total, each * workers);
    if (pixels > y->width) pixels = qk_round_up(pixels, y->width);
    if (pixels > y->width * y->height) pixels = qk_round_up(pixels, y->width * y->height);
    qk_block shape = qk_block_shape(y, pixels = qk_min(pixels, most), unit);
    size_t size = qk_round_up(shape.images * shape.rows * shape.columns, unit);
    size_t blocks = qk_block_count(y, shape), work = total == y->width ? total : blocks * size;
    size_t time = work + (workers - 1) * size / 2 + blocks * unit / 8;
    if (time <= least) best = pixels, least = time;
  }
  return best;
}
