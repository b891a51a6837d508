/* TFLite's rounding: code = scale(sum + bias) + zero point.
 *
 * Kernels take any channel whose sums, with the bias and the left shift, stay well inside int32. A
 * converter gives a dead channel a tiny scale and a bias that does not, but its result is one code,
 * and kernels can make that. Any other channel is finished in C. */
#include "conv/requantize.h"
#include "core/fixed_point.h"

typedef struct {
  qk_fixed_point multiplier;
  int32_t bias;
} requantization;

static requantization requantization_of(const qk_job *job, size_t c) {
  const qkern_conv_params *p = &job->conv->params;
  const qk_channel *channel = &job->conv->channels[c];
  double real = (double)job->x.scale * channel->scale / job->y.scale;
  double bias = channel->bias;
  if (p->bias_dtype == QKERN_FLOAT32)
    bias = qk_round_away(bias / ((double)job->x.scale * channel->scale));
  return (requantization){qk_multiplier_to_codes(real),
                          (int32_t)qk_clamp(bias, INT32_MIN, INT32_MAX)};
}

/* The result, as far as a code can show it. */
static int32_t steps_of(double sum, requantization r) {
  return (int32_t)qk_clamp(qk_scale_fixed((int64_t)sum + r.bias, r.multiplier), -256, 256);
}

static bool encode(requantization r, qk_reach reach, uint32_t traits, uint32_t *words) {
  return qk_encode_fixed_point(r.multiplier, traits, (int64_t)reach.lowest + r.bias,
                               (int64_t)reach.highest + r.bias, words);
}

/* For a channel that does not fit as it is. It may change r, if every result stays the same. */
static bool encode_constant(requantization *r, qk_reach reach, uint32_t traits, uint32_t *words) {
  int32_t steps = steps_of(reach.lowest, *r);
  if (steps_of(reach.highest, *r) != steps) return false;
  if (traits & QK_UNSIGNED_SUMS) {
    *r = (requantization){{0, 0, 0}, 0};
    bool fits = encode(*r, reach, traits, words);
    words[QK_FIXED_ADDEND] = (uint32_t)steps;
    return fits;
  }
  r->bias = qk_bias_that_fits(r->bias, reach);
  return steps_of(reach.lowest, *r) == steps && steps_of(reach.highest, *r) == steps &&
         encode(*r, reach, traits, words);
}

static qkern_status fill_lane(const qk_job *job, size_t c, qk_lane_values *values,
                              qk_epilogue *epilogue, char *block, size_t lane) {
  requantization r = requantization_of(job, c);
  qk_reach reach = qk_reach_of_channel(job, c);
  uint32_t words[QK_FIXED_ARRAYS], traits = epilogue->layout.traits;
  bool fits = encode(r, reach, traits, words) || encode_constant(&r, reach, traits, words);
  epilogue->finish_in_c |= !fits;
  epilogue->output.careful |= qk_needs_care(r.multiplier, traits);
  values->bias = (uint32_t)r.bias;
  qk_fill_fixed_lane(block, epilogue->layout.nr, lane, qk_corrected_bias(values),
                     values->zero_point, words);
  return QKERN_OK;
}

static void scale_sums(const qk_job *job, size_t c, int32_t *sums) {
  requantization r = requantization_of(job, c);
  for (size_t at = c; at < qk_elements(&job->y); at += job->y.channels)
    sums[at] = steps_of(sums[at], r);
}

const qk_requantizer qk_fixed_point_requantizer = {qk_tflite_bound, fill_lane, scale_sums};
