#include "conv/joined_phases.h"

#include "spatial/move.h"

enum {
  TILE = 16,                 /* columns, as on most targets */
  LONG_ROW = 32,             /* pixels */
  BYTES_AT_A_TIME = 1 << 20, /* of results, unless one image has more */
};

static qkern_conv_params joined_params(const qkern_conv *whole) {
  qkern_conv_params p = whole->params;
  p.out_channels = qk_mul(p.out_channels, qk_mul(p.stride_height, p.stride_width));
  p.kernel_height = qk_divide_up(p.kernel_height, p.stride_height);
  p.kernel_width = qk_divide_up(p.kernel_width, p.stride_width);
  p.groups = p.stride_height = p.stride_width = 1;
  p.pad_top = p.pad_bottom = p.pad_left = p.pad_right = 0;
  return p;
}

static size_t padded_weights(const qkern_conv_params *p) {
  return qk_mul(qk_mul(p->kernel_height * p->kernel_width, p->in_channels),
                qk_round_up(p->out_channels, TILE));
}

bool qk_joining_pays(const qkern_conv *whole) {
  const qkern_conv_params *p = &whole->params;
  qkern_conv_params joined = joined_params(whole);
  bool is_narrow = p->out_channels < (p->groups == 1 ? 2 * TILE : TILE);
  return whole->target->base && is_narrow && p->dilation_height == 1 && p->dilation_width == 1 &&
         padded_weights(&joined) < qk_min(padded_weights(p) / 4 * 3, QK_MAX_SIZE);
}

qkern_status qk_join_phases(const qkern_conv *whole, qkern_conv **result) {
  const qkern_conv_params *p = &whole->params;
  qkern_conv_params shape = joined_params(whole);
  QK_TRY(qk_conv_create_like(whole, &shape, result));
  const int8_t *from = whole->weights;
  size_t run = whole->group_inputs;
  for (size_t c = 0; c < p->out_channels; c++)
    for (size_t i = 0; i < p->kernel_height; i++)
      for (size_t j = 0; j < p->kernel_width; j++, from += run) {
        size_t phase = i % p->stride_height * p->stride_width + j % p->stride_width;
        size_t taps_after = i / p->stride_height * shape.kernel_width + j / p->stride_width;
        /* Later weights meet earlier inputs. */
        size_t end = (phase * p->out_channels + c + 1) * (*result)->depth;
        size_t tap = end - (taps_after + 1) * p->in_channels;
        memcpy(qk_at((*result)->weights, tap + c / whole->group_outputs * run), from, run);
      }
  return qk_conv_weigh_like(whole, *result);
}

qk_joined_job qk_joined_job_of(const qkern_conv *joined, size_t stride_height, size_t stride_width,
                               const qk_layer_step *step, const qkern_tensor *x,
                               const qkern_tensor *y) {
  const qkern_conv_params *p = &joined->params;
  size_t top = step->pad_top % stride_height, left = step->pad_left % stride_width;
  qkern_tensor result = *y;
  result.channels = p->out_channels;
  result.height = qk_divide_up(top + y->height, stride_height);
  result.width = qk_divide_up(left + y->width, stride_width);
  /* A recast then has no pixels left over. */
  if (result.channels < TILE && result.width > LONG_ROW)
    result.width = qk_round_up(result.width, TILE / 4);
  qk_job job = qk_dense_job(joined, x, &result);
  job.x.batch = job.y.batch = qk_even_part(y->batch, BYTES_AT_A_TIME / qk_max(1, job.y_image));
  job.bounds = step->bounds;
  job.top = (ptrdiff_t)(step->pad_top / stride_height) - (ptrdiff_t)(p->kernel_height - 1);
  job.left = (ptrdiff_t)(step->pad_left / stride_width) - (ptrdiff_t)(p->kernel_width - 1);
  return (qk_joined_job){job, *y, stride_height, stride_width, top, left};
}

typedef struct {
  qk_plan head;
  qk_joined_job joined;
  const qk_kernel *copy;
  size_t result_at;
} joined_plan;

/* A row of y takes a piece of each of the job's pixels, and less from the first and the last. */
static void spread_row(const joined_plan *p, const uint8_t *from, uint8_t *y, size_t pixel) {
  const qk_joined_job *j = &p->joined;
  size_t piece = j->stride_width * pixel, size = j->y.width * pixel, apart = j->job.y_pixel;
  size_t first = qk_min(size, piece - j->left * pixel), whole = (size - first) / piece;
  size_t done = first + whole * piece;
  memcpy(y, from + j->left * pixel, first);
  if (whole)
    qk_copy_rows(p->copy, (struct qk_copy_rows_args){from + apart, y + first, whole, piece,
                                                     (ptrdiff_t)apart, (ptrdiff_t)piece});
  if (done < size) memcpy(y + done, from + (1 + whole) * apart, size - done);
}

static qkern_status run_joined(const void *plan, const qk_run *run) {
  const joined_plan *p = plan;
  const qk_joined_job *j = &p->joined;
  const qkern_tensor *x = &j->job.x;
  size_t pixel = j->y.channels * qk_element_size(j->y.dtype);
  qk_run inner = *run;
  inner.y = run->scratch + p->result_at;
  for (size_t next = 0; next < j->y.batch; next += x->batch) {
    size_t first = qk_min(next, j->y.batch - x->batch); /* the last turn steps back */
    inner.x = qk_at(run->x, first * x->height * x->width * x->channels);
    QK_TRY(qk_run_plan(p->head.parts, &inner));
    uint8_t *y = qk_at(run->y, first * j->y.height * j->y.width * pixel);
    for (size_t image = 0; image < x->batch; image++)
      for (size_t row = j->top; row < j->top + j->y.height; row++, y += j->y.width * pixel) {
        const char *from = qk_job_output(&j->job, &inner, image, row / j->stride_height, 0);
        spread_row(p, qk_at(from, row % j->stride_height * j->stride_width * pixel), y, pixel);
      }
  }
  return QKERN_OK;
}

qkern_status qk_plan_joined(const qkern_context *context, const qk_joined_job *j, qk_plan **plan) {
  QK_TRY(qk_check_description("the result", &j->job.y));
  joined_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  qk_plan *part = NULL;
  QK_TRY(qk_adopt(*plan, &part, qk_plan_job(context, &j->job, &part)));
  p->head.run = run_joined, p->head.kernel = part->kernel, p->head.algorithm = part->algorithm;
  p->joined = *j;
  p->copy = qk_best_kernel(j->job.conv->target, QK_COPY_ROWS);
  p->result_at = qk_reserve(&p->head.scratch_size, j->job.y.batch * j->job.y_image);
  p->head.cycles *= (double)qk_divide_up(j->y.batch, j->job.y.batch);
  return QKERN_OK;
}
