/* Cutting a layer into tasks, each of which is a block of pixels times a part of the weights.
 *
 *   by pixels:  | worker 0 |      by weights:  | worker | worker |
 *               | worker 1 |                   |   0    |   1    |
 *
 * By pixels, a worker finds its input in its own cache, but reads all of the weights. */
#ifndef QK_SPLIT_H
#define QK_SPLIT_H

#include "conv/conv.h"

typedef struct qk_split {
  size_t pixel_ways, weight_ways; /* how many workers share each */
  size_t blocks, parts;           /* the algorithm fills these in */
} qk_split;

/* What an algorithm would do on one thread. */
typedef struct qk_work {
  double cycles;
  double preparing;      /* the cycles of those that each part of the weights would repeat */
  size_t tiles, columns; /* the most pieces that the pixels, and the weights, can be cut into */
  size_t weight_bytes;
  double lacking; /* the share of a whole column that the last one lacks */
} qk_work;

/* qk_plan_workers, for a layer. A model's is shared sooner. */
size_t qk_plan_layer_workers(const qkern_context *context, qk_conv_plan *plan, double cycles);
/* Also sets the plan's workers. */
qk_split qk_plan_split(const qkern_context *context, qk_conv_plan *plan, qk_work work);

/* How many of y's pixels, up to `most`, make the blocks that so many workers finish soonest. */
size_t qk_pixels_for(size_t workers, const qkern_tensor *y, size_t most, size_t unit);

/* Returns a task's block, and leaves its part in *task. Workers get runs of tasks. */
static inline size_t qk_take_block(const qk_split *split, size_t *task) {
  if (split->pixel_ways == 1) return qk_take_digit(task, split->blocks);
  size_t block = *task;
  *task = qk_take_digit(&block, split->parts);
  return block;
}

#endif
