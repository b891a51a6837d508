/* Makes a layer's recasts, and runs jobs on them. */
#include "conv/recast.h"

#include "conv/conv_rows.h"

typedef struct qk_kept_recast {
  qk_recast recast;
  qkern_conv *conv;
} qk_kept_recast;

static void place_filters(const qk_job *job, const qk_recast *r, qkern_conv *made) {
  const qkern_conv *conv = job->conv;
  const qkern_conv_params *p = &conv->params;
  size_t run = conv->group_inputs, apart = r->pixels > 1 ? p->dilation_width : 1;
  for (size_t n = 0; n < made->params.out_channels; n++) {
    size_t c = n % p->out_channels, left = n / p->out_channels * p->stride_width;
    const int8_t *from = job->weights + c * conv->depth;
    int8_t *to = qk_at(made->weights, n * made->depth + c / conv->group_outputs % r->groups * run);
    for (size_t i = 0; i < r->down.count; i++)
      for (size_t j = 0; j < r->across.count; j++)
        memcpy(to + (i * made->params.kernel_width + left + j * apart) * made->group_inputs,
               from + ((r->down.first + i) * p->kernel_width + r->across.first + j) * run, run);
  }
}

static void release(qk_kept_recast *kept) {
  if (kept) qkern_conv_destroy(kept->conv);
  qk_release(kept);
}

/* It goes in the empty slot, unless another thread has filled that meanwhile. */
static qkern_status keep(const qk_job *job, const qk_recast *r, _Atomic(qk_kept_recast *) *slot) {
  qk_kept_recast *kept = qk_allocate(sizeof *kept);
  if (!kept) return qk_no_memory();
  *kept = (qk_kept_recast){*r, NULL};
  qkern_conv_params shape = qk_recast_params(job->conv, r);
  qkern_status status = qk_conv_create_like(job->conv, &shape, &kept->conv);
  if (status == QKERN_OK) {
    kept->conv->recasts = NULL;
    place_filters(job, r, kept->conv);
    status = qk_conv_weigh_like(job->conv, kept->conv);
  }
  if (status != QKERN_OK || !atomic_compare_exchange_strong(slot, &(qk_kept_recast *){NULL}, kept))
    release(kept);
  return status;
}

/* *found stays NULL if the layer has too many others. */
static qkern_status find(const qk_job *job, const qk_recast *r, const qkern_conv **found) {
  for (size_t i = 0; i < QK_MOST_RECASTS && !*found; i++) {
    _Atomic(qk_kept_recast *) *slot = &job->conv->recasts[i];
    if (!atomic_load(slot)) QK_TRY(keep(job, r, slot));
    const qk_kept_recast *kept = atomic_load(slot);
    if (memcmp(&kept->recast, r, sizeof *r) == 0) *found = kept->conv;
  }
  return QKERN_OK;
}

void qk_release_recasts(qkern_conv *conv) {
  for (size_t i = 0; conv->recasts && i < QK_MOST_RECASTS; i++)
    release(atomic_load(&conv->recasts[i]));
}

static bool is_a_column(const qk_job *job) {
  const qkern_conv_params *p = &job->conv->params;
  return job->x.width == 1 && job->y.width == 1 && job->left == 0 && p->kernel_width == 1 &&
         p->kernel_height > 1 && job->y_row == job->y_pixel;
}

/* A column of pixels lies in memory as a row does, and so does its filter. */
static qk_job as_a_row(qk_job job, qkern_conv *conv) {
  qkern_conv_params *p = &conv->params;
  *conv = *job.conv;
  p->kernel_width = p->kernel_height, p->stride_width = p->stride_height;
  p->dilation_width = p->dilation_height;
  p->kernel_height = p->stride_height = p->dilation_height = 1;
  job.conv = conv;
  job.x.width = job.x.height, job.y.width = job.y.height, job.left = job.top;
  job.x.height = job.y.height = 1, job.top = 0;
  job.y_row = job.y.width * job.y_pixel;
  return job;
}

qkern_status qk_recast_job(const qk_job *job, qk_job *result) {
  qk_recast r = {.is_turned = is_a_column(job)};
  qkern_conv turned;
  qk_job row;
  if (r.is_turned) row = as_a_row(*job, &turned), job = &row;
  const qkern_conv_params *p = &job->conv->params;
  const qkern_conv *conv = result->conv = NULL;
  if (job->conv->recasts && qk_is_algorithm_wanted("recast", qk_choose_recast(job, &r)))
    QK_TRY(find(job, &r, &conv));
  if (!conv) return QKERN_OK;
  *result = *job;
  if (r.pixels > 1 && qk_is_pointwise(job)) qk_flatten(result);
  result->conv = conv, result->weights = conv->weights;
  result->top += (ptrdiff_t)(r.down.first * p->dilation_height);
  result->left += (ptrdiff_t)(r.across.first * p->dilation_width);
  result->y.width /= r.pixels, result->y.channels *= r.pixels, result->y_pixel *= r.pixels;
  return QKERN_OK;
}

static qkern_status run_parts(const void *plan, const qk_run *run) {
  const qk_conv_plan *p = plan;
  const qkern_tensor *y = &p->job.y;
  for (const qk_plan *part = p->head.parts; part; part = part->next_part)
    if (part != p->table && part != p->add) QK_TRY(qk_run_plan(part, run));
  qk_finish(p, run, (qk_block){0, 0, 0, y->batch, y->height, y->width}, 0, y->channels);
  return QKERN_OK;
}

qkern_status qk_plan_recast(const qkern_context *context, const qk_job *job, const qk_job *recast,
                            qk_plan **plan) {
  size_t pixels = recast->y.channels / job->y.channels;
  if (pixels == 1) return qk_plan_job(context, recast, plan);
  qk_conv_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->job = *job;
  p->head.run = run_parts;
  qk_plan *part = NULL;
  QK_TRY(qk_adopt(*plan, &part, qk_plan_job(context, recast, &part)));
  p->head.kernel = part->kernel, p->head.algorithm = part->algorithm;

  /* The pixels that are left over lie in one more window, which steps back to end with the row. */
  size_t width = qk_job_pixels(job) / (recast->y.batch * recast->y.height);
  if (width % pixels == 0) return QKERN_OK;
  qk_job rest = *recast;
  rest.y.width = 1;
  rest.left += (ptrdiff_t)((width - pixels) * (recast->conv->params.stride_width / pixels));
  rest.y_offset += (width - pixels) * job->y_pixel;
  part = NULL;
  return qk_adopt(*plan, &part, qk_plan_job(context, &rest, &part));
}
