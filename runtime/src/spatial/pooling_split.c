/* Large windows of few channels. Each row is cut into groups of pixels, which are pooled as if they
 * were single pixels of many channels. That leaves one group to reduce:
 *
 *   row:  | r g b r g b | r g b r g b | r g b      (with groups of two pixels)
 *                               | r g b r g b |    one more ends with the row, for the rest
 */
#include "spatial/pooling.h"

enum {
  MOST_BYTES = QK_POOLED_TOGETHER * (QK_FEW_CHANNELS - 1), /* in a group */
  FEWEST_TAPS = 512                                        /* that pay for a window's own calls */
};

/* Leaves the results of a group at `partial`, and then those of the last. Returns how many of the
 * last one's are of pixels that no other group had. */
static size_t pool_groups(const qk_pooling *job, struct qk_pool_args args, void *partial,
                          size_t result_size) {
  size_t size = QK_POOLED_TOGETHER * args.channels, row = args.columns * args.channels;
  size_t rest = args.columns % QK_POOLED_TOGETHER * args.channels;
  args.y = partial, args.pixels = 1, args.bias = 0;
  args.columns /= QK_POOLED_TOGETHER, args.channels = args.column_step = size;
  qk_call(job->splitter, &args);
  if (!rest) return 0;
  args.x += row - size, args.y += size * result_size;
  args.columns = args.rows, args.column_step = args.row_step, args.rows = 1;
  qk_call(job->splitter, &args);
  return rest;
}

static void maximum(const qk_pooling *job, struct qk_pool_args args) {
  uint8_t partial[2 * MOST_BYTES];
  size_t groups = pool_groups(job, args, partial, 1) ? 2 : 1;
  if (args.channels == 1) {
    *args.y = qk_largest_code(partial, groups * QK_POOLED_TOGETHER, (uint8_t)args.flip) ^
              (uint8_t)args.flip;
    return;
  }
  args.x = partial, args.rows = 1, args.columns = groups * QK_POOLED_TOGETHER;
  qk_call(job->any_width, &args);
}

/* The pool's own kernel rounds each sum, as the bias of a window that holds one zero. */
static void average(const qk_pooling *job, struct qk_pool_args args) {
  uint32_t partial[2 * MOST_BYTES], bias = (uint32_t)args.bias;
  size_t channels = args.channels, size = QK_POOLED_TOGETHER * channels;
  size_t rest = pool_groups(job, args, partial, sizeof *partial);
  for (size_t i = size - rest; i < size; i++) partial[i] += partial[size + i];
  for (; size > channels; size /= 2)
    for (size_t i = 0; i < size / 2; i++) partial[i] += partial[size / 2 + i];
  args.x = &(uint8_t){(uint8_t)args.flip}, args.channels = args.rows = args.columns = 1;
  for (size_t channel = 0; channel < channels; channel++, args.y++) {
    args.bias = (int32_t)(bias + partial[channel]);
    qk_call(job->any_width, &args);
  }
}

bool qk_pool_split(const qk_pooling *job, struct qk_pool_args args) {
  if (args.row_step == args.columns * args.channels) args.columns *= args.rows, args.rows = 1;
  if (args.columns < QK_POOLED_TOGETHER) return false;
  size_t pixels = args.pixels;
  args.pixels = 1;
  for (size_t i = 0; i < pixels; i++, args.y += args.channels) {
    if (i) args.x += args.pixel_step;
    (job->scale ? average : maximum)(job, args);
  }
  return true;
}

void qk_prefer_split(const qkern_context *context, qk_pooling *job, qk_role role) {
  const qk_pool_axis *across = &job->across, *down = &job->down;
  if (job->x.channels >= QK_FEW_CHANNELS || across->dilation > 1) return;
  size_t columns = qk_min(across->kernel, across->inputs),
         rows = qk_min(down->kernel, down->inputs);
  bool is_one_run = columns == across->inputs && down->dilation == 1;
  /* Windows that overlap much share the cost of folding, and its rows of windows share calls. */
  bool overlaps = across->outputs > 1 && 4 * across->stride < columns;
  bool pays = (is_one_run || columns >= QK_POOLED_TOGETHER) && !overlaps &&
              qk_mul(rows, columns) >= FEWEST_TAPS;
  if (!pays || qk_is_role_pinned(job->role)) return;
  qk_query query = {.role = role, .window_columns = QK_EVERY_WIDTH};
  job->splitter = qk_find_kernel(qk_target(context), &query);
}
