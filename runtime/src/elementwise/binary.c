/* Adding and multiplying tensors of codes. */
#include "elementwise/binary.h"

_Static_assert(sizeof(struct qk_add_args) <= QK_MAP_LARGEST_ARGS, "a plan copies the arguments");

qkern_status qk_check_binary(const qk_operands *o, const qkern_bounds *bounds) {
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  QK_TRY(qk_check_codes("a", a));
  QK_TRY(qk_check_codes("b", b));
  QK_TRY(qk_check_codes("y", y));
  QK_REQUIRE(a->dtype == y->dtype && b->dtype == y->dtype, "a, b and y must have one dtype");
  qk_array left = qk_array_of(a), right = qk_array_of(b), result = qk_array_of(y);
  for (size_t d = 0; d < QK_MAP_RANK; d++) {
    size_t size = result.shape[d];
    QK_REQUIRE((left.shape[d] == size || left.shape[d] == 1) &&
                   (right.shape[d] == size || right.shape[d] == 1),
               "dimension %zu is %zu in a and %zu in b; each must be 1, or the %zu of y", d,
               left.shape[d], right.shape[d], size);
  }
  return bounds ? qk_check_bounds(bounds) : QKERN_OK;
}

qkern_status qk_plan_binary(const qkern_context *context, const qk_kernel *kernel, const void *args,
                            size_t size, double cycles, const qk_operands *o, qk_plan **plan) {
  qk_map_job job = {kernel,
                    args,
                    size,
                    cycles,
                    qk_array_of(o->y),
                    2,
                    .inputs = {qk_array_of(o->x), qk_array_of(o->other)}};
  return qk_plan_broadcast(context, &job, plan);
}

qkern_status qk_plan_add(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  const qkern_bounds *bounds = o->params;
  QK_TRY(qk_check_binary(o, bounds));
  qk_elementwise e = qk_elementwise_of(o, bounds, qk_quantize);
  struct qk_add_args args = {0};
  QK_REQUIRE(qk_fill_add(&e, &args),
             "scale is %g; it must be more than 2^-21 of the operands' scales, %g and %g",
             (double)y->scale, (double)a->scale, (double)b->scale);
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_ADD);
  return qk_plan_binary(context, kernel, &args, sizeof args, 0.35, o, plan);
}

qkern_status qk_plan_mul(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  const qkern_bounds *bounds = o->params;
  QK_TRY(qk_check_binary(o, bounds));
  qk_elementwise e = qk_elementwise_of(o, bounds, qk_quantize);
  struct qk_mul_args args = {0};
  QK_REQUIRE(qk_fill_mul(&e, &args), "the multiplier, %g * %g / %g, is not a finite float",
             (double)a->scale, (double)b->scale, (double)y->scale);
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_MUL);
  return qk_plan_binary(context, kernel, &args, sizeof args, 0.35, o, plan);
}

qkern_status qkern_add(const qkern_context *context, const qkern_tensor *a, const qkern_tensor *b,
                       const qkern_tensor *y, const qkern_bounds *bounds) {
  return qk_run_once(context, qk_plan_add, &(qk_operands){y, a, b, bounds});
}

qkern_status qkern_mul(const qkern_context *context, const qkern_tensor *a, const qkern_tensor *b,
                       const qkern_tensor *y, const qkern_bounds *bounds) {
  return qk_run_once(context, qk_plan_mul, &(qk_operands){y, a, b, bounds});
}
