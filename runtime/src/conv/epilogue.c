/* A layer's epilogue: turns its scales and biases, and those of one job, into what kernels load. */
#include "conv/requantize.h"

/* Where the epilogue keeps one channel. */
typedef struct {
  size_t channel, lane;
  char *block;
} place;

/* Of a block's nth channel. False if it has no more. */
static bool find_place(const qk_conv_plan *plan, size_t block, size_t n, place *found) {
  const qk_epilogue *e = plan->epilogue;
  size_t channels = plan->job.conv->params.out_channels / plan->packed->groups;
  size_t channel = qk_block_start(plan->packed, channels, block % e->group_blocks) + n;
  *found = (place){block / e->group_blocks * channels + channel, qk_lane_of_channel(&e->layout, n),
                   e->blocks + block * e->block_size};
  return n < e->layout.nr && channel < channels;
}

static size_t block_count(const qk_conv_plan *plan) {
  return plan->packed->groups * plan->epilogue->group_blocks;
}

static qkern_status fill_channel(const qk_conv_plan *plan, qk_epilogue *epilogue, place at) {
  const qk_job *job = &plan->job;
  const qk_channel *channel = &job->conv->channels[at.channel];
  qk_lane_values values = {
      .scale = channel->scale,
      .offset = (float)channel->bias,
      .zero_point = channel->zero_point,
      .weight_sum = (uint32_t)channel->weight_sum,
      /* Float results subtract each row's own zero point later. */
      .x_zero = job->y.dtype == QKERN_FLOAT32 ? 0 : qk_unsigned_zero(&job->x),
      .center = epilogue->center,
      .surplus = plan->packed->surplus ? plan->packed->surplus[at.channel] : 0,
  };
  if (qk_is_code(job->y.dtype))
    return qk_requantizer_of(job)->fill_lane(job, at.channel, &values, epilogue, at.block, at.lane);
  qk_fill_lane(at.block, epilogue->layout.nr, at.lane, &values);
  return QKERN_OK;
}

static qkern_status fill(const qk_conv_plan *plan, qk_epilogue *epilogue) {
  epilogue->x = plan->job.x;
  epilogue->y = plan->job.y;
  epilogue->bounds = plan->job.bounds;
  epilogue->finish_in_c = false;
  epilogue->center = plan->packed->center;
  qk_fill_output(&plan->job, &epilogue->output);
  place at;
  for (size_t block = 0; block < block_count(plan); block++)
    for (size_t n = 0; find_place(plan, block, n, &at); n++)
      QK_TRY(fill_channel(plan, epilogue, at));
  return QKERN_OK;
}

void qk_set_center(qk_conv_plan *plan, int32_t center) {
  qk_epilogue *epilogue = plan->head.owned;
  uint32_t change = (uint32_t)(center - epilogue->center);
  epilogue->center = center;
  place at;
  for (size_t block = 0; change && block < block_count(plan); block++)
    for (size_t n = 0; find_place(plan, block, n, &at); n++)
      qk_add_to_bias(at.block, epilogue->layout.nr, at.lane,
                     change * (uint32_t)plan->job.conv->channels[at.channel].weight_sum);
}

static qk_epilogue *new_epilogue(const qkern_conv *conv, const qk_packed *packed,
                                 const qk_kernel *writer) {
  qk_layout layout = {.nr = packed->nr, .traits = writer->traits};
  size_t block_size = qk_channel_block_size(&layout);
  size_t group_blocks = qk_divide_up(conv->params.out_channels / packed->groups, packed->nr);
  size_t size = sizeof(qk_epilogue);
  size_t blocks =
      qk_reserve(&size, qk_mul(packed->groups * group_blocks + packed->spare_blocks, block_size));
  qk_epilogue *epilogue = qk_allocate(size);
  if (!epilogue) return NULL;
  memset(epilogue, 0, size);
  epilogue->layout = layout;
  epilogue->block_size = block_size;
  epilogue->group_blocks = group_blocks;
  epilogue->blocks = qk_at(epilogue, blocks);
  return epilogue;
}

static bool same_quantization(const qkern_tensor *a, const qkern_tensor *b) {
  return a->dtype == b->dtype &&
         (!qk_is_code(a->dtype) || (a->scale == b->scale && a->zero_point == b->zero_point));
}

static bool is_for(const qk_epilogue *e, const qk_job *job) {
  return e && same_quantization(&e->x, &job->x) && same_quantization(&e->y, &job->y) &&
         e->bounds.min == job->bounds.min && e->bounds.max == job->bounds.max;
}

/* The exchanges let threads share a layer without a lock, and never see a stale epilogue. */
qkern_status qk_take_epilogue(qk_conv_plan *plan, qk_packed *packed, const qk_kernel *writer) {
  const qk_job *job = &plan->job;
  size_t which = job->y.dtype == QKERN_INT32;
  /* With one input it may be planned as depthwise, which changes the center of its epilogue. */
  bool is_shared = job->is_dynamic && job->x.channels > 1;
  plan->epilogue = atomic_load(&packed->kept_epilogues[which]);
  if (is_shared && is_for(plan->epilogue, job)) return QKERN_OK;

  qk_epilogue *e = atomic_exchange(&packed->spare_epilogues[which], NULL);
  bool is_ready = is_for(e, job);
  if (!e && !(e = new_epilogue(job->conv, packed, writer))) return qk_no_memory();
  plan->epilogue = plan->head.owned = e;
  if (!is_ready) QK_TRY(fill(plan, e));
  if (is_shared &&
      atomic_compare_exchange_strong(&packed->kept_epilogues[which], &(void *){NULL}, e))
    plan->head.owned = NULL;
  else
    plan->head.spare = &packed->spare_epilogues[which];
  return QKERN_OK;
}

/* ---- Finishing in C ---- */

static void store_codes(const qk_conv_plan *p, const qk_run *run, const int32_t *steps) {
  const qkern_tensor *y = &p->job.y;
  const struct qk_output *output = &p->epilogue->output;
  for (size_t pixel = 0; pixel < qk_job_pixels(&p->job); pixel++) {
    size_t row = pixel / y->width;
    uint8_t *out =
        (uint8_t *)qk_job_output(&p->job, run, row / y->height, row % y->height, pixel % y->width);
    for (size_t c = 0; c < y->channels; c++) out[c] = qk_code_of(*steps++, output);
  }
}

/* The sums lie in the scratch, after that of their own plan. */
static qkern_status finish_in_c(const void *plan, const qk_run *run) {
  const qk_conv_plan *p = plan;
  const qkern_tensor *y = &p->job.y;
  qk_run summing = *run;
  summing.y = run->scratch + p->sums->scratch_size;
  QK_TRY(qk_run_plan(p->sums, &summing));
  for (size_t c = 0; c < y->channels; c++)
    qk_requantizer_of(&p->job)->scale_sums(&p->job, c, summing.y);
  store_codes(p, run, summing.y);
  qk_finish(p, run, (qk_block){0, 0, 0, y->batch, y->height, y->width}, 0, y->channels);
  return QKERN_OK;
}

qkern_status qk_plan_finish_in_c(const qkern_context *context, qk_conv_plan *p) {
  qkern_tensor sums = p->job.y;
  sums.dtype = QKERN_INT32;
  qk_job summing = qk_dense_job(p->job.conv, &p->job.x, &sums);
  summing.weights = p->job.weights;
  summing.top = p->job.top, summing.left = p->job.left;
  QK_TRY(qk_adopt(&p->head, &p->sums, qk_plan_job(context, &summing, &p->sums)));
  p->head.run = finish_in_c;
  p->head.kernel = p->sums->kernel;
  qk_reserve(&p->head.scratch_size, qk_mul(qk_elements(&sums), 4));
  return QKERN_OK;
}
