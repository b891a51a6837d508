/* How a channel's sums become codes. Each rounding has one of these, and a file to itself. */
#ifndef QK_REQUANTIZE_H
#define QK_REQUANTIZE_H

#include "conv/conv.h"

typedef struct qk_requantizer {
  /* The unsigned code of an activation's bound. */
  uint8_t (*bound)(const qkern_tensor *y, float value);
  /* Adds the rest to `values`, and fills the lane. Sets the epilogue's `careful` or `finish_in_c`
   * if the channel needs that. */
  qkern_status (*fill_lane)(const qk_job *job, size_t c, qk_lane_values *values,
                            qk_epilogue *epilogue, char *block, size_t lane);
  /* For finishing in C: replaces channel c's sum in each pixel with its result, in steps of y. */
  void (*scale_sums)(const qk_job *job, size_t c, int32_t *sums);
} qk_requantizer;

extern const qk_requantizer qk_float_requantizer, qk_fixed_point_requantizer;

static inline const qk_requantizer *qk_requantizer_of(const qk_job *job) {
  bool fixed_point = job->conv->params.flags & QKERN_TFLITE_ROUNDING;
  return fixed_point ? &qk_fixed_point_requantizer : &qk_float_requantizer;
}

static inline void qk_fill_output(const qk_job *job, struct qk_output *output) {
  const qkern_tensor *y = &job->y;
  const qk_requantizer *r = qk_requantizer_of(job);
  if (qk_is_code(y->dtype))
    qk_fill_code_output(output, qk_flip(y->dtype), qk_unsigned_zero(y),
                        r->bound(y, job->bounds.min), r->bound(y, job->bounds.max));
  else
    qk_fill_float_output(output, job->bounds.min, job->bounds.max);
}

static inline qk_reach qk_reach_of_channel(const qk_job *job, size_t c) {
  const qk_channel *channel = &job->conv->channels[c];
  return qk_reach_of(channel->positive, channel->negative, qk_unsigned_zero(&job->x));
}

/* As much of the bias as keeps every sum inside int32. */
static inline int32_t qk_bias_that_fits(double bias, qk_reach reach) {
  return (int32_t)qk_clamp(bias, INT32_MIN - reach.lowest, INT32_MAX - reach.highest);
}

#endif
