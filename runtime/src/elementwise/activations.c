/* Activations: their tables, and running a table or a clamp. */
#include "elementwise/map.h"
#include "elementwise/real_functions.h"

/* Zero times a value that overflowed is still zero. */
static float times(float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }

static float gate(float x) { return (float)qk_clamp(x + 3, 0, 6); }

static float activate(const qkern_activation *activation, float x) {
  switch (activation->function) {
    case QKERN_SIGMOID: return 1 / (1 + (float)qk_exp(-x));
    case QKERN_HARDSIGMOID: return gate(x) / 6;
    case QKERN_TANH: return (float)qk_tanh(x);
    case QKERN_HARDSWISH: return times(x, gate(x)) / 6;
    case QKERN_SILU: return x < -700 ? 0 : (float)(x / (1 + qk_exp(-x)));
    case QKERN_GELU: return x < -30 ? 0 : (float)(x * qk_normal_distribution(x));
    default: return x > 0 ? x : times(x, activation->negative_slope);
  }
}

qkern_status qkern_activation_table(const qkern_activation *activation, const qkern_tensor *x,
                                    const qkern_tensor *y, void *table) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_activation_table(activation, x, y, table));
  QK_REQUIRE(activation && table, "activation or table is NULL");
  int32_t function = activation->function;
  QK_REQUIRE(function >= QKERN_SIGMOID && function <= QKERN_LEAKY_RELU, "unknown activation, %d",
             (int)function);
  QK_REQUIRE(function != QKERN_LEAKY_RELU || qk_is_finite(activation->negative_slope),
             "negative_slope is %g; it must be finite", (double)activation->negative_slope);
  QK_TRY(qk_check_description("x", x));
  QK_TRY(qk_check_description("y", y));
  QK_REQUIRE(qk_is_code(x->dtype) && qk_is_code(y->dtype), "x and y must be uint8 or int8");
  for (int32_t code = 0; code < 256; code++) {
    float value = activate(activation, (float)(code - qk_unsigned_zero(x)) * x->scale);
    uint8_t result = qk_quantize(y, value);
    if (function == QKERN_TANH || function == QKERN_HARDSWISH) {
      /* As in PyTorch, these two add the zero point before they round. */
      float steps = times(value, 1 / y->scale) + (float)y->zero_point;
      result = (uint8_t)qk_clamp(qk_round(steps) + qk_flip(y->dtype), 0, 255);
    }
    ((uint8_t *)table)[code ^ qk_flip(x->dtype)] = result ^ qk_flip(y->dtype);
  }
  return QKERN_OK;
}

static qkern_status check_tensors(const qkern_tensor *x, const qkern_tensor *y) {
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_codes("y", y));
  return qk_check_shape("y", y, x);
}

qkern_status qk_plan_lookup(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  QK_TRY(check_tensors(o->x, o->y));
  QK_REQUIRE(o->params, "table is NULL");
  void *table = qk_allocate(256);
  if (!table) return qk_no_memory();
  struct qk_lookup_args args = {.table = memcpy(table, o->params, 256)};
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_LOOKUP);
  qk_map_job job = {
      kernel, &args, sizeof args, 0.4, qk_array_of(o->y), 1, {qk_array_of(o->x)}, .owned = table};
  return qk_plan_map(context, &job, plan);
}

qkern_status qk_plan_clamp(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *x = o->x, *y = o->y;
  const qkern_bounds *bounds = o->params;
  QK_TRY(check_tensors(x, y));
  QK_REQUIRE(y->dtype == x->dtype && y->scale == x->scale && y->zero_point == x->zero_point,
             "y must have the dtype, scale and zero point of x");
  QK_TRY(qk_check_bounds(bounds));
  qk_elementwise e = qk_elementwise_of(o, bounds, qk_quantize);
  struct qk_clamp_args args = {0};
  qk_fill_clamp(&e, &args);
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_CLAMP);
  qk_map_job job = {kernel, &args, sizeof args, 0.1, qk_array_of(y), 1, .inputs = {qk_array_of(x)}};
  return qk_plan_map(context, &job, plan);
}

qkern_status qkern_lookup(const qkern_context *context, const qkern_tensor *x,
                          const qkern_tensor *y, const void *table) {
  return qk_run_once(context, qk_plan_lookup, &(qk_operands){y, x, NULL, table});
}

qkern_status qkern_clamp(const qkern_context *context, const qkern_tensor *x, const qkern_tensor *y,
                         const qkern_bounds *bounds) {
  return qk_run_once(context, qk_plan_clamp, &(qk_operands){y, x, NULL, bounds});
}
