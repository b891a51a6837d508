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

/* The fields that both kernels have. */
#define SHARED_FIELDS(a, b, y, bounds)                              \
  .flip = qk_four_times(qk_flip(y->dtype)),                         \
  .min = qk_four_times(bounds ? qk_quantize(y, bounds->min) : 0),   \
  .max = qk_four_times(bounds ? qk_quantize(y, bounds->max) : 255), \
  .a_zero_point = qk_four_times(qk_unsigned_zero(a)),               \
  .b_zero_point = qk_four_times(qk_unsigned_zero(b))

qkern_status qk_plan_binary(const qkern_context *context, const qk_kernel *kernel, const void *args,
                            size_t size, double cycles, const qk_operands *o, qk_plan **plan) {
  qk_map_job job = {
      kernel, args, size, cycles, qk_array_of(o->y), 2, {qk_array_of(o->x), qk_array_of(o->other)},
      NULL};
  return qk_plan_map(context, &job, plan);
}

/* Whether some pair of codes could sum to a whole number of steps and a half. Modulo one step, each
 * code of one operand leaves a single candidate for the other, which an inverse finds. */
static bool can_tie(const struct qk_add_args *args) {
  uint32_t m[2] = {(uint32_t)args->a_multiplier, (uint32_t)args->b_multiplier};
  uint32_t zero_points[2] = {args->a_zero_point & 0xFF, args->b_zero_point & 0xFF};
  uint32_t step = 1u << args->shift;
  for (; !((m[0] | m[1]) & 1) && step > 1; step /= 2) m[0] /= 2, m[1] /= 2;
  if (step == 1) return false;
  size_t odd = m[1] & 1, other = !odd;
  uint32_t inverse = m[odd]; /* right in 3 bits, and each round of Newton's method doubles that */
  for (int i = 0; i < 3; i++) inverse *= 2 - m[odd] * inverse;
  uint32_t candidate = (step / 2 + zero_points[other] * m[other]) * inverse + zero_points[odd];
  uint32_t found = 0;
  for (int code = 0; code < 256; code++, candidate -= m[other] * inverse)
    found |= (candidate & (step - 1)) < 256;
  return found;
}

/* The quick loop keeps the top 16 bits of the sum, with saturation. It is exact if a saturated sum
 * still gives 255 (a shift of at most 23), the factor fits int16 (at least 18), and the fine sum
 * cannot wrap. */
bool qk_set_quick_add(struct qk_add_args *args, const int32_t m[2], int64_t bias) {
  int64_t reach = 2 * 255 * 32768;
  if (args->shift < 18 || args->shift > 23) return false;
  if (bias - reach < INT32_MIN || bias + reach > INT32_MAX) return false;
  for (size_t i = 0; i < 2; i++) {
    args->coarse[i] = args->coarse[2 + i] = (int8_t)((m[i] + 32768) >> 16);
    args->fine[i] = (int16_t)(m[i] - 65536 * args->coarse[i]);
    args->factor[i] = (int16_t)(1 << (32 - args->shift));
  }
  args->bias = (int32_t)bias;
  args->quick = 1;
  return true;
}

/* The quick loop rounds ties up, so no negative tie may show. */
static void try_quick_add(struct qk_add_args *args) {
  int32_t m[2] = {args->a_multiplier, args->b_multiplier};
  if ((m[0] | m[1]) % 65536 == 0) {
    /* Every sum is 65536 n, with |n| < 32768. Adding n to it moves only ties, away from zero. */
    m[0] += m[0] / 65536;
    m[1] += m[1] / 65536;
  } else if ((uint8_t)args->min < args->zero_point[0] && can_tie(args)) {
    return;
  }
  qk_set_quick_add(args, m,
                   ((int64_t)args->offset[0] << (args->shift - 1)) -
                       (int64_t)(args->a_zero_point & 0xFF) * m[0] -
                       (int64_t)(args->b_zero_point & 0xFF) * m[1]);
}

qkern_status qk_plan_add(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  const qkern_bounds *bounds = o->params;
  QK_TRY(qk_check_binary(o, bounds));
  float ra = a->scale / y->scale, rb = b->scale / y->scale, larger = ra > rb ? ra : rb;
  QK_REQUIRE(larger < 0x1p21f,
             "scale is %g; it must be more than 2^-21 of the operands' scales, %g and %g",
             (double)y->scale, (double)a->scale, (double)b->scale);
  struct qk_add_args args = {SHARED_FIELDS(a, b, y, bounds), .shift = 31};
  if (larger >= 0x1p-10f) { /* or else no sum reaches half a step */
    while (larger * (float)(1u << args.shift) >= 0x1p22f) args.shift--;
    args.a_multiplier = (int32_t)qk_round(ra * (float)(1u << args.shift));
    args.b_multiplier = (int32_t)qk_round(rb * (float)(1u << args.shift));
  }
  args.shift_less_one = args.shift - 1;
  for (size_t i = 0; i < 2; i++) {
    int32_t multiplier = i ? args.b_multiplier : args.a_multiplier;
    args.upper[i] = (int16_t)qk_min((size_t)multiplier / 128, INT16_MAX);
    args.ones[i] = (int16_t)(multiplier - 128 * args.upper[i]);
    args.zero_point[i] = (int16_t)qk_unsigned_zero(y);
    args.offset[i] = (int16_t)(2 * qk_unsigned_zero(y) + 1);
  }
  try_quick_add(&args);
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_ADD);
  return qk_plan_binary(context, kernel, &args, sizeof args, 0.35, o, plan);
}

qkern_status qk_plan_mul(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  const qkern_bounds *bounds = o->params;
  QK_TRY(qk_check_binary(o, bounds));
  struct qk_mul_args args = {SHARED_FIELDS(a, b, y, bounds),
                             .multiplier = (a->scale * b->scale) * (1 / y->scale),
                             .zero_point = qk_unsigned_zero(y)};
  QK_REQUIRE(qk_is_finite(args.multiplier), "the multiplier, %g * %g / %g, is not a finite float",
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
