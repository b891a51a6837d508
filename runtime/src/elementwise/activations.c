/* Activations: their tables, and running a table or a clamp. The tables use only the four basic
 * operations, which IEEE 754 fixes, so they are the same on every CPU and with every libm. */
#include "elementwise/map.h"

/* e^x - 1 for |x| up to 1/2, by Taylor's series. */
static double small_expm1(double x) {
  double sum = 0;
  for (int n = 17; n > 0; n--) sum = (1 + sum) * x / n;
  return sum;
}

/* Beyond 700 either way, no float can tell the difference. */
static double exponential(double x) {
  const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
  x = qk_clamp(x, -700, 700);
  double twos = qk_round(x / (ln2_high + ln2_low)), power;
  uint64_t bits = (uint64_t)((int32_t)twos + 1023) << 52;
  memcpy(&power, &bits, sizeof power);
  return (1 + small_expm1(x - twos * ln2_high - twos * ln2_low)) * power;
}

static double hyperbolic_tangent(double x) {
  double grown = x > -0.25 && x < 0.25 ? small_expm1(2 * x) : exponential(2 * x) - 1;
  return grown / (grown + 2);
}

/* The standard normal distribution: a series near zero, and Laplace's continued fraction beyond. */
static double normal_distribution(double x) {
  if (x < -30 || x > 30) return x > 0;
  double density = exponential(-x * x / 2) * 0.3989422804014327, size = x < 0 ? -x : x, rest = 0;
  if (size < 2.5) {
    for (int n = 71; n > 1; n -= 2) rest = (1 + rest) * x * x / n;
    return 0.5 + density * x * (1 + rest);
  }
  for (int n = 80; n > 0; n--) rest = n / (size + rest);
  double tail = density / (size + rest);
  return x < 0 ? tail : 1 - tail;
}

/* Zero times a value that overflowed is still zero. */
static float times(float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }

static float gate(float x) { return (float)qk_clamp(x + 3, 0, 6); }

static float activate(const qkern_activation *activation, float x) {
  switch (activation->function) {
    case QKERN_SIGMOID: return 1 / (1 + (float)exponential(-x));
    case QKERN_HARDSIGMOID: return gate(x) / 6;
    case QKERN_TANH: return (float)hyperbolic_tangent(x);
    case QKERN_HARDSWISH: return times(x, gate(x)) / 6;
    case QKERN_SILU: return x < -700 ? 0 : (float)(x / (1 + exponential(-x)));
    case QKERN_GELU: return x < -30 ? 0 : (float)(x * normal_distribution(x));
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

qkern_status qkern_lookup(const qkern_context *context, const qkern_tensor *x,
                          const qkern_tensor *y, const void *table) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_lookup(context, x, y, table));
  QK_TRY(check_tensors(x, y));
  QK_REQUIRE(table, "table is NULL");
  struct qk_lookup_args args = {.table = table};
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_LOOKUP);
  qk_map_job job = {kernel, &args, sizeof args, 0.4, qk_array_of(y), 1, {qk_array_of(x)}};
  return qk_map(context, &job);
}

qkern_status qkern_clamp(const qkern_context *context, const qkern_tensor *x, const qkern_tensor *y,
                         const qkern_bounds *bounds) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_clamp(context, x, y, bounds));
  QK_TRY(check_tensors(x, y));
  QK_REQUIRE(y->dtype == x->dtype && y->scale == x->scale && y->zero_point == x->zero_point,
             "y must have the dtype, scale and zero point of x");
  QK_TRY(qk_check_bounds(bounds));
  struct qk_clamp_args args = {.flip = qk_four_times(qk_flip(y->dtype)),
                               .min = qk_four_times(qk_quantize(y, bounds->min)),
                               .max = qk_four_times(qk_quantize(y, bounds->max))};
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_CLAMP);
  qk_map_job job = {kernel, &args, sizeof args, 0.1, qk_array_of(y), 1, {qk_array_of(x)}};
  return qk_map(context, &job);
}
