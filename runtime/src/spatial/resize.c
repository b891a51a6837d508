/* The public function of both resizes. */
#include "spatial/resize.h"

#include "core/tensor.h"

static bool is_step(float step) { return step == 0 || qk_is_scale(step); }

static qkern_status check_and_plan(const qkern_context *context, const qk_operands *o,
                                   qk_plan **plan) {
  const qkern_resize_params *params = o->params;
  const qkern_tensor *x = o->x, *y = o->y;
  const uint32_t both = QKERN_ALIGN_CORNERS | QKERN_HALF_PIXEL;
  QK_REQUIRE(params, "params is NULL");
  QK_REQUIRE(params->mode >= QKERN_NEAREST && params->mode <= QKERN_BILINEAR_TFLITE,
             "mode is %d, which is no way of resizing", (int)params->mode);
  QK_REQUIRE(!(params->flags & ~both), "flags is %u, which has an unknown bit",
             (unsigned)params->flags);
  QK_REQUIRE(params->flags != both || params->mode == QKERN_NEAREST,
             "a bilinear resize cannot have both QKERN_ALIGN_CORNERS and QKERN_HALF_PIXEL");
  QK_REQUIRE(is_step(params->row_step) && is_step(params->column_step),
             "row_step and column_step must be 0, or positive and finite");
  QK_REQUIRE(params->mode != QKERN_BILINEAR_TFLITE || params->row_step + params->column_step == 0,
             "row_step and column_step must be 0 with QKERN_BILINEAR_TFLITE");
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_codes("y", y));
  QK_REQUIRE(y->dtype == x->dtype && y->scale == x->scale && y->zero_point == x->zero_point,
             "y must have the dtype, scale and zero point of x");
  qkern_tensor expected = *x;
  expected.height = y->height, expected.width = y->width;
  QK_TRY(qk_check_shape("y", y, &expected));
  QK_REQUIRE(qk_elements(x) || !qk_elements(y), "x has no pixels to resize");
  if (params->mode != QKERN_NEAREST) return qk_plan_bilinear(context, o, plan);
  return qk_plan_nearest(context, &(qk_operands){y, x, NULL, &(qk_nearest_step){.rule = *params}},
                         plan);
}

qkern_status qkern_resize(const qkern_context *context, const qkern_resize_params *params,
                          const qkern_tensor *x, const qkern_tensor *y) {
  return qk_run_once(context, check_and_plan, &(qk_operands){y, x, NULL, params});
}
