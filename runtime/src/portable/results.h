/* What the portable kernels do with a sum. They take the generated kernels' arguments. */
#ifndef QK_PORTABLE_RESULTS_H
#define QK_PORTABLE_RESULTS_H

#include "core/fixed_point.h"

/* One channel of the blocks, each of nr channels, that start at `blocks`. */
typedef struct qk_lane {
  const char *first;
  size_t stride;
} qk_lane;

static inline qk_lane qk_lane_of(const void *blocks, size_t arrays, size_t nr, size_t channel) {
  return (qk_lane){qk_at(blocks, 4 * (channel / nr * nr * arrays + channel % nr)), 4 * nr};
}

static inline uint32_t qk_lane_int(qk_lane lane, size_t array) {
  uint32_t value;
  memcpy(&value, lane.first + array * lane.stride, 4);
  return value;
}

static inline float qk_lane_float(qk_lane lane, size_t array) {
  float value;
  memcpy(&value, lane.first + array * lane.stride, 4);
  return value;
}

static inline uint8_t qk_to_code(float steps, const struct qk_output *output) {
  return qk_code_of(qk_round(steps), output);
}

static inline uint8_t qk_requantize(uint32_t sum, qk_lane lane, const struct qk_output *output) {
  float steps = (float)(int32_t)sum * qk_lane_float(lane, QK_CHANNEL_SCALE);
  return qk_to_code(steps + qk_lane_float(lane, QK_CHANNEL_OFFSET), output);
}

/* The bias is in the sum already. */
static inline int32_t qk_scale_by_lane(uint32_t sum, qk_lane lane) {
  qk_fixed_point m = {(int32_t)qk_lane_int(lane, QK_FIXED_MULTIPLIER), 0,
                      -(int32_t)qk_lane_int(lane, QK_FIXED_SHIFT)};
  return qk_scale_fixed((int32_t)(sum * qk_lane_int(lane, QK_FIXED_FACTOR)), m);
}

static inline uint8_t qk_requantize_tflite(uint32_t sum, qk_lane lane,
                                           const struct qk_output *output) {
  return qk_code_of(qk_scale_by_lane(sum, lane), output);
}

/* Of a channel block of one, among a kernel's arguments. */
static inline qk_lane qk_only_lane(const uint32_t *block) {
  return (qk_lane){(const char *)block, 4};
}

#endif
