/* TFLite's bilinear sum of floats. The order of the operations decides the last bit. */
#ifndef QK_BLEND_FLOATS_H
#define QK_BLEND_FLOATS_H

#include "core/float_mode.h"

static inline float qk_blended_float(const struct qk_blend_floats_args *b, size_t i) {
  float upper = b->row_weights[0], lower = b->row_weights[1];
  float left = b->side_weights[0][i], right = b->side_weights[1][i];
  return b->lines[0][i] * upper * left + b->lines[1][i] * lower * left +
         b->lines[2][i] * upper * right + b->lines[3][i] * lower * right;
}

#endif
