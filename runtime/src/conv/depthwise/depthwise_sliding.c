/* The commonest depthwise layers, 3x3 with little padding, on a kernel that needs no staging. */
#include "conv/depthwise/depthwise_pack.h"
#include "conv/split.h"

enum {
  CACHED_BYTES = 24 << 10, /* strips share cache lines, so a block's lines should stay in L1 */
  MOST_CHANNELS = 4096,    /* bounds the row of padding */
  LEAST_COLUMNS = 8,       /* each piece of a row loads two more */
};

static ptrdiff_t middle_column(const qk_job *job, size_t column) {
  return job->left + 1 + (ptrdiff_t)(column * job->conv->params.stride_width);
}

const qk_kernel *qk_sliding_kernel(const qk_job *job, const qk_depthwise_weights *weights) {
  bool fits = job->y.channels <= MOST_CHANNELS && middle_column(job, 0) >= 0 &&
              middle_column(job, job->y.width - 1) < (ptrdiff_t)job->x.width;
  return fits ? weights->sliding_kernel : NULL;
}

static void point_at_rows(const qk_sliding_plan *s, const qk_run *run, qk_block block,
                          void *scratch) {
  const qk_job *job = &s->base.job;
  const qkern_conv_params *p = &job->conv->params;
  const qkern_tensor *x = &job->x;
  const uint8_t **table = qk_at(scratch, s->table_at);
  const uint8_t *padding = qk_at(scratch, s->padding_at + x->channels);
  size_t column = (size_t)middle_column(job, block.column);
  for (size_t i = block.row; i < block.row + block.rows; i++)
    for (size_t tap = 0; tap < 3; tap++) {
      size_t row = (size_t)job->top + i * p->stride_height + tap * p->dilation_height;
      size_t pixel = (block.image * x->height + row) * x->width + column;
      *table++ = row < x->height ? qk_at(run->x, pixel * x->channels) : padding;
    }
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const qk_sliding_plan *s = plan;
  const qk_job *job = &s->base.job;
  bool *prepared = scratch;
  if (!*prepared)
    memset(qk_at(scratch, s->padding_at), (uint8_t)job->x.zero_point, s->padding_size);
  *prepared = true;

  qk_block block = qk_nth_block(&job->y, s->shape, task);
  point_at_rows(s, run, block, scratch);
  size_t channels = job->y.channels;
  struct qk_dwconv_sliding_args args = {
      .rows = block.rows,
      .columns = block.columns,
      .x = qk_at(scratch, s->table_at),
      .x_pixel = channels,
      .pad_left = middle_column(job, block.column) == 0,
      .pad_right = (size_t)middle_column(job, block.column + block.columns - 1) == job->x.width - 1,
      .is_signed = job->x.dtype == QKERN_INT8,
      .output = &s->base.epilogue->output,
      .y_pixel = job->y_pixel,
      .y_row = job->y_row,
  };
  memset(args.padding, (uint8_t)job->x.zero_point, sizeof args.padding);
  char *y = qk_job_output(job, run, block.image, block.row, block.column);
  for (size_t strip = 0; strip < s->weights->strips; strip++) {
    size_t first = qk_strip_start(s->weights, strip);
    args.x_offset = (ptrdiff_t)first - (ptrdiff_t)channels;
    args.weights = s->weights->sliding + strip * QK_SLIDING_CELLS * s->weights->cell_size;
    args.channels = s->base.epilogue->blocks + strip * s->base.epilogue->block_size;
    args.y = qk_at(y, first);
    qk_call(s->base.head.kernel, &args);
  }
  qk_finish(&s->base, run, block, 0, channels);
}

void qk_plan_sliding(const qkern_context *context, qk_conv_plan *base) {
  qk_sliding_plan *s = (qk_sliding_plan *)base;
  const qk_job *job = &base->job;
  size_t channels = job->y.channels, stride = job->conv->params.stride_width;
  size_t workers = qk_plan_layer_workers(context, base, qk_job_macs(job) / 12);
  size_t pixels = CACHED_BYTES / (qk_min(channels, QK_CACHE_LINE) * (stride * stride + 1));
  qkern_tensor image = job->y;
  image.batch = 1; /* a block never has more */
  if (job->y.batch % workers) pixels = qk_pixels_for(workers, &image, pixels, LEAST_COLUMNS);
  s->weights = (const qk_depthwise_weights *)base->packed;
  s->shape = qk_block_shape(&job->y, pixels, LEAST_COLUMNS);
  s->shape.images = 1;
  qk_set_center(base, qk_flip(job->x.dtype)); /* the kernel multiplies codes as they are */

  size_t size = sizeof(bool);
  s->table_at = qk_reserve(&size, 3 * s->shape.rows * sizeof(void *));
  s->padding_size = ((s->shape.columns - 1) * stride + 3) * channels;
  s->padding_at = qk_reserve(&size, s->padding_size);
  qk_plan_tasks(&base->head, run_task, qk_block_count(&job->y, s->shape), size);
}
