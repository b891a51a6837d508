/* TFLite's ADD, SUB and MUL. No sum here is large enough to fail qk_encode_fixed_point. */
#include "core/fixed_point.h"
#include "elementwise/binary.h"

_Static_assert(sizeof(struct qk_add_tflite_args) <= QK_MAP_LARGEST_ARGS, "a plan copies them");

/* The fields that both kernels have. */
#define RESULT_FIELDS(y, bounds)                                                                  \
  .flip = qk_four_times(qk_flip(y->dtype)), .min = qk_four_times(qk_tflite_bound(y, bounds.min)), \
  .max = qk_four_times(qk_tflite_bound(y, bounds.max)),                                           \
  .zero_point = {(int16_t)qk_unsigned_zero(y), (int16_t)qk_unsigned_zero(y)},                     \
  .negatives = qk_tflite_bound(y, bounds.min) < qk_unsigned_zero(y)

/* For sums of at most `reach` in magnitude, once `bias` is added. Returns whether it needs care. */
static bool encode(qk_fixed_point m, const qk_kernel *kernel, int32_t reach, int32_t bias,
                   uint32_t *block) {
  qk_encode_fixed_point(m, kernel->traits, -reach, reach, block);
  block[QK_FIXED_BIAS] += (uint32_t)bias;
  return qk_needs_care(m, kernel->traits);
}

qkern_status qk_plan_add_tflite(const qkern_context *context, const qk_operands *o,
                                qk_plan **plan) {
  const qk_binary_step *step = o->params;
  QK_TRY(qk_check_binary(o, &step->bounds));
  bool swap = o->other->scale > o->x->scale, subtracts = step->flags & QK_SUBTRACT;
  const qkern_tensor *coarse = swap ? o->other : o->x, *fine = swap ? o->x : o->other, *y = o->y;
  double common = 2.0 * coarse->scale, to_y = common / (0x1p20 * y->scale);
  QK_REQUIRE(to_y < 1, "scale is %g; it must be more than 2^-19 of the operands' scales, %g and %g",
             (double)y->scale, (double)o->x->scale, (double)o->other->scale);

  /* Flipping every bit negates a number and takes 1 from it, or takes a code from 255. */
  uint8_t invert = subtracts && swap ? 0xFF : 0;
  struct qk_add_tflite_args args = {RESULT_FIELDS(y, step->bounds), .swap = swap,
                                    .coarse_flip = qk_four_times(qk_flip(y->dtype) ^ invert),
                                    .negate = subtracts && !swap ? -1 : 0};
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_ADD_TFLITE);
  int32_t fine_bias = -(qk_unsigned_zero(fine) << 20);
  int32_t sum_bias = -((qk_unsigned_zero(coarse) ^ invert) << 19) - args.negate;
  args.careful =
      encode(qk_fixed_point_of(fine->scale / common), kernel, 255 << 20, fine_bias, args.fine);
  args.careful |= encode(qk_fixed_point_of(to_y), kernel, 255 << 20, sum_bias, args.sum);
  return qk_plan_binary(context, kernel, &args, sizeof args, 1, o, plan);
}

qkern_status qk_plan_mul_tflite(const qkern_context *context, const qk_operands *o,
                                qk_plan **plan) {
  const qk_binary_step *step = o->params;
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  QK_TRY(qk_check_binary(o, &step->bounds));
  struct qk_mul_tflite_args args = {RESULT_FIELDS(y, step->bounds),
                                    .a_zero_point = qk_four_times(qk_unsigned_zero(a)),
                                    .b_zero_point = qk_four_times(qk_unsigned_zero(b))};
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_MUL_TFLITE);
  double real = (double)a->scale * b->scale / y->scale;
  args.careful = encode(qk_multiplier_to_codes(real), kernel, 255 * 255, 0, args.product);
  return qk_plan_binary(context, kernel, &args, sizeof args, 0.6, o, plan);
}
