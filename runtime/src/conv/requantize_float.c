/* The rounding of PyTorch and of ONNX Runtime, which scale in float32.
 *
 * A bias that leaves int32 beside sums that span half of it (a depth above 32,000) is finished in
 * C: the kernels' float offset could cancel there, so those sums are scaled in double. */
#include "conv/requantize.h"

/* code = round((float)(sum + bias) * multiplier + offset) + zero point */
typedef struct {
  float multiplier, offset;
  int32_t bias; /* as much of the whole bias as keeps every sum inside int32 */
  double rest;  /* the rest of it, in output steps */
  bool cancels; /* sum + bias and the offset can have opposite signs */
  bool large;   /* a result can be too large to convert to int32 */
} requantization;

static requantization requantization_of(const qk_job *job, size_t c) {
  const qk_channel *channel = &job->conv->channels[c];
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
  qk_reach reach = qk_reach_of_channel(job, c);
  double lowest = reach.lowest, highest = reach.highest;
  r.bias = qk_bias_that_fits(bias, reach);
  if (r.bias != bias) {
    r.rest = bias_in_steps - r.bias * (double)r.multiplier;
    r.offset = (float)qk_clamp(r.rest, -0x1p33, 0x1p33);
    r.cancels = highest - lowest >= 0x1p31;
  }
  r.large = qk_is_large(highest + r.bias, r.multiplier);
  return r;
}

static qkern_status fill_lane(const qk_job *job, size_t c, qk_lane_values *values,
                              qk_epilogue *epilogue, char *block, size_t lane) {
  requantization r = requantization_of(job, c);
  QK_REQUIRE(qk_is_finite(r.multiplier),
             "the multiplier of output channel %zu, %g * %g / %g, is not a finite float", c,
             (double)job->conv->channels[c].scale, (double)job->x.scale, (double)job->y.scale);
  values->bias = (uint32_t)r.bias;
  values->scale = r.multiplier;
  values->offset = r.offset;
  epilogue->output.careful |= r.offset != 0 || r.large;
  epilogue->finish_in_c |= r.cancels;
  qk_fill_lane(block, epilogue->layout.nr, lane, values);
  return QKERN_OK;
}

static void scale_sums(const qk_job *job, size_t c, int32_t *sums) {
  requantization r = requantization_of(job, c);
  for (size_t at = c; at < qk_elements(&job->y); at += job->y.channels) {
    int32_t sum = sums[at] + r.bias;
    float steps = (float)sum * r.multiplier + r.offset;
    double rounded = qk_round(r.cancels ? sum * (double)r.multiplier + r.rest : steps);
    sums[at] = (int32_t)qk_clamp(rounded, -256, 256);
  }
}

const qk_requantizer qk_float_requantizer = {qk_quantize, fill_lane, scale_sums};
