/* The product of a layer whose input is quantized as it runs: from codes, with a scale and a zero
 * point for each row, to floats. */
#ifndef QK_DYNAMIC_H
#define QK_DYNAMIC_H

#include "conv/conv.h"

typedef struct qk_dynamic_layer {
  const qkern_conv *conv;
  qkern_bounds bounds;
  float least_scale, greatest_scale; /* of the weights */
  bool has_denormals;                /* among the scales, the biases and the bounds */
} qk_dynamic_layer;

qk_dynamic_layer qk_survey_layer(const qkern_conv *conv, qkern_bounds bounds);

/* The head of a plan. Its scratch starts with that of its parts. */
typedef struct qk_dynamic_plan {
  qk_plan head;
  qk_dynamic_layer layer;
  qk_plan *floats, *sums;  /* the same GEMM, for either kind of result */
  size_t rows, spare_rows; /* a tile that ends past the last row reads those */
  size_t scales_at, zero_points_at;
} qk_dynamic_plan;

/* Every run gives the GEMM the same scale and zero point, so its epilogue is made only once. */
static inline qkern_tensor qk_codes_like(const qkern_tensor *x) {
  return (qkern_tensor){NULL, x->batch, x->height, x->width, x->channels, QKERN_UINT8, 1, 0};
}

/* `weights` is NULL if the layer keeps its own. Reserve any more scratch after this. */
qkern_status qk_plan_dynamic_product(const qkern_context *context, const qk_operands *operands,
                                     const qk_dynamic_layer *layer, const int8_t *weights,
                                     qk_dynamic_plan *plan);

/* Where the caller puts the quantization of each row, before it runs the product. */
static inline qk_row_quantization qk_rows_in(const qk_dynamic_plan *p, const qk_run *run) {
  return (qk_row_quantization){qk_at(run->scratch, p->scales_at),
                               qk_at(run->scratch, p->zero_points_at)};
}

/* Gives every row the quantization of the first. */
void qk_repeat_first_row(const qk_dynamic_plan *plan, const qk_run *run);
qkern_status qk_run_dynamic_product(const qk_dynamic_plan *plan, const qk_run *run,
                                    const void *codes);

#endif
