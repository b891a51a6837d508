/* Quantizing, and the parts of it that dynamic layers share. */
#ifndef QK_QUANTIZE_H
#define QK_QUANTIZE_H

#include "elementwise/map.h"

/* Their params are a qkern_per_axis, or NULL. */
qk_planner qk_plan_quantize, qk_plan_dequantize;
/* As ONNX does: x / scale, which near a tie can round otherwise than x * (1 / scale). No params. */
qk_planner qk_plan_quantize_dividing;
/* As TFLite does: the same quotient, with halves rounded away from zero. */
qk_planner qk_plan_quantize_away;

/* ONNX's DynamicQuantizeLinear, in two steps with no params. The first makes two floats: the scale
 * and the zero point that cover x. The second has those as its `other`, and makes the codes. */
qk_planner qk_plan_choose_quantization, qk_plan_quantize_by;

/* Its params are a qkern_per_axis, or NULL. A run writes the lows to y, and the highs to other. */
qk_planner qk_plan_range;

/* The bits of the lowest and the highest float so far, less their signs. Zeros start a scan. */
typedef struct qk_span {
  uint32_t below, above;
} qk_span;

/* Extends the span over `count` floats, on this thread. */
void qk_scan(const qk_kernel *range, const float *x, size_t count, qk_span *span);
/* The span that covers `count` others. */
qk_span qk_joined_span(const qk_span *spans, size_t count);

/* False if the span met NaN or infinity. */
bool qk_span_bounds(qk_span span, float *low, float *high);

static inline qkern_status qk_not_finite(void) {
  return qk_fail(QKERN_INVALID_ARGUMENT,
                 "x holds NaN or infinity, so no scale can be chosen for it");
}

static inline qkern_status qk_check_floats(const char *name, const qkern_tensor *t) {
  QK_TRY(qk_check_tensor(name, t));
  QK_REQUIRE(t->dtype == QKERN_FLOAT32, "%s must be float32", name);
  return QKERN_OK;
}

static inline qkern_status qk_check_dimension(const qkern_per_axis *per_axis) {
  QK_REQUIRE(per_axis->dimension < QK_MAP_RANK, "the dimension is %zu; it must be from 0 to 3",
             per_axis->dimension);
  return QKERN_OK;
}

#endif
