/* Turns a layer's scales and biases, and those of one call, into what the kernels load. */
#include "conv/conv.h"

/* code = round((float)(sum + bias) * multiplier + offset) + zero point */
typedef struct {
  float multiplier, offset;
  int32_t bias;  /* as much of the whole bias as keeps every sum inside int32 */
  double excess; /* the rest of it, in output steps */
  bool cancels;  /* sum + bias and the offset can have opposite signs */
  bool large;    /* a result can be too large to convert to int32 */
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
    r.excess = bias_in_steps - r.bias * (double)r.multiplier;
    r.offset = (float)qk_clamp(r.excess, -0x1p33, 0x1p33);
    r.cancels = highest - lowest >= 0x1p31;
  }
  r.large = qk_is_large(highest + r.bias, r.multiplier);
  return r;
}

static qkern_status plan_channel(const qk_job *job, const qk_packed *packed, qk_plan *plan,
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
    plan->output.careful |= r.offset != 0 || r.large;
    plan->finish_in_c |= r.cancels;
  }
  qk_fill_lane(block, packed->nr, lane, &values);
  return QKERN_OK;
}

static qkern_status fill_plan(const qk_job *job, const qk_packed *packed, qk_plan *plan) {
  const qkern_conv_params *p = &job->conv->params;
  size_t group_channels = p->out_channels / packed->groups;
  plan->x = job->x;
  plan->y = job->y;
  plan->finish_in_c = false;
  qk_fill_output(&plan->output, &job->y, p->output_min, p->output_max);
  char *block = plan->blocks;
  for (size_t first = 0; first < p->out_channels; first += group_channels)
    for (size_t n = 0; n < group_channels; n += packed->nr, block += plan->block_size)
      for (size_t lane = 0; lane < qk_min(packed->nr, group_channels - n); lane++)
        QK_TRY(plan_channel(job, packed, plan, first + n + lane, block, lane));
  return QKERN_OK;
}

static qk_plan *new_plan(const qkern_conv *conv, const qk_packed *packed) {
  size_t block_size = qk_channel_block_size(packed->nr);
  size_t group_blocks = qk_divide_up(conv->params.out_channels / packed->groups, packed->nr);
  size_t size = sizeof(qk_plan);
  size_t blocks = qk_reserve(&size, qk_mul(packed->groups * group_blocks, block_size));
  qk_plan *plan = qk_allocate(size);
  if (!plan) return NULL;
  memset(plan, 0, size);
  plan->block_size = block_size;
  plan->group_blocks = group_blocks;
  plan->blocks = qk_at(plan, blocks);
  return plan;
}

static bool same_quantization(const qkern_tensor *a, const qkern_tensor *b) {
  return a->dtype == b->dtype &&
         (!qk_is_code(a->dtype) || (a->scale == b->scale && a->zero_point == b->zero_point));
}

qkern_status qk_borrow_plan(const qk_job *job, qk_packed *packed, qk_plan **result) {
  qk_plan *plan = *result = atomic_exchange(&packed->spare_plan, NULL);
  if (plan && same_quantization(&plan->x, &job->x) && same_quantization(&plan->y, &job->y))
    return QKERN_OK;
  if (!plan && !(plan = *result = new_plan(job->conv, packed))) return qk_no_memory();
  qkern_status status = fill_plan(job, packed, plan);
  if (status != QKERN_OK) qk_release(plan);
  return status;
}

void qk_return_plan(qk_packed *packed, qk_plan *plan) {
  qk_release(atomic_exchange(&packed->spare_plan, plan));
}

static void requantize_channel(const qk_job *job, const int32_t *sums, size_t c) {
  const qkern_tensor *y = &job->y;
  requantization r = requantization_of(job, &job->conv->channels[c]);
  double low = qk_quantize(y, job->conv->params.output_min);
  double high = qk_quantize(y, job->conv->params.output_max);
  for (size_t pixel = 0; pixel < qk_job_pixels(job); pixel++) {
    int32_t sum = sums[pixel * y->channels + c] + r.bias;
    float steps = (float)sum * r.multiplier + r.offset;
    double code = qk_round(r.cancels ? sum * (double)r.multiplier + r.excess : steps);
    size_t row = pixel / y->width;
    uint8_t *out =
        (uint8_t *)qk_job_output(job, row / y->height, row % y->height, pixel % y->width);
    out[c] = (uint8_t)qk_clamp(code + qk_unsigned_zero(y), low, high) ^ qk_flip(y->dtype);
  }
}

qkern_status qk_conv_finish_in_c(const qk_job *job) {
  qkern_tensor sums = job->y;
  sums.dtype = QKERN_INT32;
  if (!(sums.data = qk_allocate(qk_mul(qk_elements(&sums), 4)))) return qk_no_memory();
  qk_job summing = qk_dense_job(job->context, job->conv, &job->x, &sums);
  summing.top = job->top;
  summing.left = job->left;
  qkern_status status = qk_conv_execute(&summing);
  for (size_t c = 0; c < sums.channels && status == QKERN_OK; c++)
    requantize_channel(job, sums.data, c);
  qk_release(sums.data);
  return status;
}
