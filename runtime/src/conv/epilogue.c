/* A layer's epilogue: turns its scales and biases, and those of one job, into what kernels load. */
#include "conv/conv.h"

/* code = round((float)(sum + bias) * multiplier + offset) + zero point */
typedef struct {
  float multiplier, offset;
  int32_t bias; /* as much of the whole bias as keeps every sum inside int32 */
  double rest;  /* the rest of it, in output steps */
  bool cancels; /* sum + bias and the offset can have opposite signs */
  bool large;   /* a result can be too large to convert to int32 */
} requantization;

static requantization requantization_of(const qk_job *job, const qk_channel *channel) {
  const qkern_conv_params *p = &job->conv->params;
  float unit = channel->scale * job->x.scale;
  requantization r = {0};
  r.multiplier = p->flags & QKERN_ONNX_MULTIPLIER ? unit / job->y.scale : unit * (1 / job->y.scale);

  double bias = channel->bias, bias_in_steps = bias * r.multiplier;
  if (p->bias_dtype == QKERN_FLOAT32) {
    float units = (float)channel->bias * (1 / unit);
    bias = qk_round(qk_is_finite(units) ? units : bias / ((double)channel->scale * job->x.scale));
    bias_in_steps = channel->bias / job->y.scale;
  }
  qk_reach reach = qk_reach_of(channel->positive, channel->negative, qk_unsigned_zero(&job->x));
  double lowest = reach.lowest, highest = reach.highest;
  r.bias = (int32_t)qk_clamp(bias, INT32_MIN - lowest, INT32_MAX - highest);
  if (r.bias != bias) {
    r.rest = bias_in_steps - r.bias * (double)r.multiplier;
    r.offset = (float)qk_clamp(r.rest, -0x1p33, 0x1p33);
    r.cancels = highest - lowest >= 0x1p31;
  }
  r.large = qk_is_large(highest + r.bias, r.multiplier);
  return r;
}

static qkern_status fill_channel(const qk_job *job, const qk_packed *packed, qk_epilogue *epilogue,
                                 size_t c, char *block, size_t lane) {
  const qk_channel *channel = &job->conv->channels[c];
  qk_lane_values values = {
      .scale = channel->scale,
      .offset = (float)channel->bias,
      .zero_point = channel->zero_point,
      .weight_sum = (uint32_t)channel->weight_sum,
      /* Float results subtract each row's own zero point later. */
      .x_zero = job->y.dtype == QKERN_FLOAT32 ? 0 : qk_unsigned_zero(&job->x),
      .center = packed->center,
      .surplus = packed->surplus ? packed->surplus[c] : 0,
  };
  if (qk_is_code(job->y.dtype)) {
    requantization r = requantization_of(job, channel);
    QK_REQUIRE(qk_is_finite(r.multiplier),
               "the multiplier of output channel %zu, %g * %g / %g, is not a finite float", c,
               (double)channel->scale, (double)job->x.scale, (double)job->y.scale);
    values.bias = (uint32_t)r.bias;
    values.scale = r.multiplier;
    values.offset = r.offset;
    epilogue->output.careful |= r.offset != 0 || r.large;
    epilogue->finish_in_c |= r.cancels;
  }
  qk_fill_lane(block, packed->nr, lane, &values);
  return QKERN_OK;
}

static qkern_status fill(const qk_job *job, const qk_packed *packed, qk_epilogue *epilogue) {
  size_t channels = job->conv->params.out_channels, group_channels = channels / packed->groups;
  epilogue->x = job->x;
  epilogue->y = job->y;
  epilogue->bounds = job->bounds;
  epilogue->finish_in_c = false;
  qk_fill_output(&epilogue->output, &job->y, job->bounds.min, job->bounds.max);
  char *block = epilogue->blocks;
  for (size_t first = 0; first < channels; first += group_channels)
    for (size_t n = 0; n < group_channels; n += packed->nr, block += epilogue->block_size)
      for (size_t lane = 0; lane < qk_min(packed->nr, group_channels - n); lane++)
        QK_TRY(fill_channel(job, packed, epilogue, first + n + lane, block, lane));
  return QKERN_OK;
}

static qk_epilogue *new_epilogue(const qkern_conv *conv, const qk_packed *packed) {
  size_t block_size = qk_channel_block_size(packed->nr);
  size_t group_blocks = qk_divide_up(conv->params.out_channels / packed->groups, packed->nr);
  size_t size = sizeof(qk_epilogue);
  size_t blocks = qk_reserve(&size, qk_mul(packed->groups * group_blocks, block_size));
  qk_epilogue *epilogue = qk_allocate(size);
  if (!epilogue) return NULL;
  memset(epilogue, 0, size);
  epilogue->block_size = block_size;
  epilogue->group_blocks = group_blocks;
  epilogue->blocks = qk_at(epilogue, blocks);
  return epilogue;
}

static bool same_quantization(const qkern_tensor *a, const qkern_tensor *b) {
  return a->dtype == b->dtype &&
         (!qk_is_code(a->dtype) || (a->scale == b->scale && a->zero_point == b->zero_point));
}

/* The exchange lets threads share a layer without a lock, and never see a stale epilogue. */
qkern_status qk_take_epilogue(qk_conv_plan *plan, qk_packed *packed) {
  const qk_job *job = &plan->job;
  _Atomic(void *) *spare = &packed->spare_epilogues[job->y.dtype == QKERN_INT32];
  qk_epilogue *e = atomic_exchange(spare, NULL);
  bool ready = e && same_quantization(&e->x, &job->x) && same_quantization(&e->y, &job->y) &&
               e->bounds.min == job->bounds.min && e->bounds.max == job->bounds.max;
  if (!e && !(e = new_epilogue(job->conv, packed))) return qk_no_memory();
  plan->epilogue = plan->head.owned = e;
  if (!ready) QK_TRY(fill(job, packed, e));
  plan->head.spare = spare;
  return QKERN_OK;
}

/* ---- Finishing in C ---- */

static void requantize_channel(const qk_job *job, const qk_run *run, const int32_t *sums,
                               size_t c) {
  const qkern_tensor *y = &job->y;
  requantization r = requantization_of(job, &job->conv->channels[c]);
  double low = qk_quantize(y, job->bounds.min), high = qk_quantize(y, job->bounds.max);
  for (size_t pixel = 0; pixel < qk_job_pixels(job); pixel++) {
    int32_t sum = sums[pixel * y->channels + c] + r.bias;
    float steps = (float)sum * r.multiplier + r.offset;
    double code = qk_round(r.cancels ? sum * (double)r.multiplier + r.rest : steps);
    size_t row = pixel / y->width;
    uint8_t *out =
        (uint8_t *)qk_job_output(job, run, row / y->height, row % y->height, pixel % y->width);
    out[c] = (uint8_t)qk_clamp(code + qk_unsigned_zero(y), low, high) ^ qk_flip(y->dtype);
  }
}

/* The sums lie in the scratch, after that of their own plan. */
static qkern_status finish_in_c(const void *plan, const qk_run *run) {
  const qk_conv_plan *p = plan;
  const qkern_tensor *y = &p->job.y;
  qk_run summing = *run;
  summing.y = run->scratch + p->sums->scratch_size;
  QK_TRY(qk_run_plan(p->sums, &summing));
  for (size_t c = 0; c < y->channels; c++) requantize_channel(&p->job, run, summing.y, c);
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
