/* TFLite's rounding, one number at a time. */
#ifndef QK_FIXED_POINT_H
#define QK_FIXED_POINT_H

#include "core/steps.h"
#include "core/tensor.h"

/* This needs what tensor.h brings. */
#include "core/layout_fixed_point.h"

static inline int32_t qk_saturate(int64_t value) {
  return (int32_t)(value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value);
}

/* Both roundings. It saturates where TFLite's own int32 would wrap. */
static inline int32_t qk_scale_fixed(int64_t sum, qk_fixed_point m) {
  int64_t shifted = qk_saturate(qk_saturate(sum) * ((int64_t)1 << m.left));
  int64_t high = (shifted * m.fraction + (1 << 30)) >> 31, half = (int64_t)1 << m.right >> 1;
  return (int32_t)(high < 0 ? -((half - high) >> m.right) : (high + half) >> m.right);
}

static inline double qk_round_away(double value) {
  double even = qk_round(value), toward_zero = value < 0 ? even - value : value - even;
  return toward_zero == 0.5 ? value + (value - even) : even;
}

/* The unsigned code of an activation's bound, as TFLite finds it. */
static inline uint8_t qk_tflite_bound(const qkern_tensor *y, float value) {
  return (uint8_t)qk_clamp(qk_round_away((float)(value / y->scale)) + qk_unsigned_zero(y), 0, 255);
}

#endif
