/* What the portable kernels do with a sum. They take the generated kernels' arguments. */
#ifndef QK_PORTABLE_RESULTS_H
#define QK_PORTABLE_RESULTS_H

#include "core/tensor.h"

/* One channel of the blocks, each of nr channels, that start at `blocks`. */
typedef struct qk_lane {
  const char *first;
  size_t stride;
} qk_lane;

static inline qk_lane qk_lane_of(const void *blocks, size_t nr, size_t channel) {
  return (qk_lane){qk_at(blocks, 4 * (channel / nr * nr * QK_CHANNEL_ARRAYS + channel % nr)),
                   4 * nr};
}

static inline uint32_t qk_lane_int(qk_lane lane, enum qk_channel_array array) {
  uint32_t value;
  memcpy(&value, lane.first + array * lane.stride, 4);
  return value;
}

static inline float qk_lane_float(qk_lane lane, enum qk_channel_array array) {
  float value;
  memcpy(&value, lane.first + array * lane.stride, 4);
  return value;
}

static inline uint8_t qk_to_code(float steps, const struct qk_output *output) {
  double code = qk_round(steps) + output->zero_point[0];
  return (uint8_t)qk_clamp(code, output->min[0], output->max[0]) ^ output->flip[0];
}

static inline uint8_t qk_requantize(uint32_t sum, qk_lane lane, const struct qk_output *output) {
  float steps = (float)(int32_t)sum * qk_lane_float(lane, QK_CHANNEL_SCALE);
  return qk_to_code(steps + qk_lane_float(lane, QK_CHANNEL_OFFSET), output);
}

#endif
