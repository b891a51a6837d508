/* Elementwise functions of float32, on kernels. */
#include "elementwise/map.h"
#include "floats/constants.h"
#include "floats/float_steps.h"

static qkern_status plan_map(const qkern_context *context, const qk_operands *o, qk_role role,
                             const void *args, size_t args_size, double cycles, qk_plan **plan) {
  qk_float_kernel found = qk_best_float_kernel(context, role);
  qk_map_job job = {found.kernel,
                    args,
                    args_size,
                    cycles,
                    qk_array_of(o->y),
                    o->other ? 2 : 1,
                    .inputs = {qk_array_of(o->x), qk_array_of(o->other ? o->other : o->x)},
                    .stand_in = found.stand_in};
  return qk_plan_broadcast(context, &job, plan);
}

qkern_status qk_plan_arithmetic(const qkern_context *context, const qk_operands *o,
                                qk_plan **plan) {
  const qk_role roles[] = {
      [QK_FUNCTION_ADD] = QK_FLOAT_ADD,           [QK_FUNCTION_SUBTRACT] = QK_FLOAT_SUBTRACT,
      [QK_FUNCTION_MULTIPLY] = QK_FLOAT_MULTIPLY, [QK_FUNCTION_DIVIDE] = QK_FLOAT_DIVIDE,
      [QK_FUNCTION_MINIMUM] = QK_FLOAT_MINIMUM,   [QK_FUNCTION_MAXIMUM] = QK_FLOAT_MAXIMUM};
  const qk_arithmetic_step *step = o->params;
  struct qk_arithmetic_args args = {.nan = QK_ONE_NAN};
  return plan_map(context, o, roles[step->function], &args, sizeof args, 0.4, plan);
}

qkern_status qk_plan_gelu(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  struct qk_gelu_args args = {QK_GELU_CONSTANTS};
  return plan_map(context, o, QK_FLOAT_GELU, &args, sizeof args, 1.5, plan);
}

qkern_status qk_plan_sigmoid(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_sigmoid_step *step = o->params;
  struct qk_sigmoid_args args = {QK_SIGMOID_CONSTANTS, .cubic = step->cubic * -QK_LOG2_E,
                                 .linear = step->linear * -QK_LOG2_E};
  return plan_map(context, o, QK_FLOAT_SIGMOID, &args, sizeof args, 1.5, plan);
}
