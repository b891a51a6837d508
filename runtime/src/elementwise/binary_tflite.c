/* TFLite's ADD, SUB and MUL. No sum here is large enough to fail qk_encode_fixed_point. */
#include "core/fixed_point.h"
#include "elementwise/binary.h"

_Static_assert(sizeof(struct qk_add_tflite_args) <= QK_MAP_LARGEST_ARGS, "a plan copies them");

#define CLAMP_FIELDS(y, bounds)                                                                   \
  .flip = qk_four_times(qk_flip(y->dtype)), .min = qk_four_times(qk_tflite_bound(y, bounds.min)), \
  .max = qk_four_times(qk_tflite_bound(y, bounds.max))

/* The fields that both of TFLite's kernels have. */
#define RESULT_FIELDS(y, bounds)                                                  \
  CLAMP_FIELDS(y, bounds),                                                        \
      .zero_point = {(int16_t)qk_unsigned_zero(y), (int16_t)qk_unsigned_zero(y)}, \
      .negatives = qk_tflite_bound(y, bounds.min) < qk_unsigned_zero(y)

/* For sums of at most `reach` in magnitude, once `bias` is added. Returns whether it needs care. */
static bool encode(qk_fixed_point m, const qk_kernel *kernel, int32_t reach, int32_t bias,
                   uint32_t *block) {
  qk_encode_fixed_point(m, kernel->traits, -reach, reach, block);
  block[QK_FIXED_BIAS] += (uint32_t)bias;
  return qk_needs_care(m, kernel->traits);
}

/* For multipliers that are each up to one away from the nearest: the biases that suit so far. */
typedef struct {
  int64_t least[3][3], most[3][3];
} biases;

/* The nearest multipliers need a bias from `least` to `most` for the unsigned codes a and b. */
static void narrow(biases *found, int a, int b, int64_t least, int64_t most) {
  const int spread = 4 * 255; /* no other multipliers can close a wider gap than this */
  if (least < found->least[1][1] - spread && most > found->most[1][1] + spread) return;
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++) {
      int change = (i - 1) * a + (j - 1) * b;
      if (found->least[i][j] < least - change) found->least[i][j] = least - change;
      if (found->most[i][j] > most - change) found->most[i][j] = most - change;
    }
}

/* One rounding of a sum of two products takes under half the time of TFLite's three. For most
 * scales some such sum gives TFLite's code for every pair of operands. This tries all 65,536 to
 * find one. */
static bool find_quick_add(const qk_operands *o, double common, struct qk_add_args *args) {
  const qkern_tensor *operands[2] = {o->x, o->other}, *y = o->y;
  double both = ((double)o->x->scale + o->other->scale) / y->scale;
  while (args->shift > 17 && both * (1 << args->shift) >= QK_QUICK_MULTIPLIERS) args->shift--;
  if (args->shift < 18) return false;
  int32_t m[2], scaled[2][256], min = (uint8_t)args->min, max = (uint8_t)args->max;
  for (int i = 0; i < 2; i++) {
    m[i] = (int32_t)qk_round((double)operands[i]->scale / y->scale * (1 << args->shift));
    qk_fixed_point to_common = qk_fixed_point_of(operands[i]->scale / common);
    for (int code = 0; code < 256; code++)
      scaled[i][code] =
          qk_scale_fixed((code - qk_unsigned_zero(operands[i])) * (1 << 20), to_common);
  }
  biases found;
  const int64_t step = (int64_t)1 << args->shift, unbounded = (int64_t)1 << 40;
  for (int n = 0; n < 9; n++)
    found.least[n / 3][n % 3] = -unbounded, found.most[n / 3][n % 3] = unbounded;
  qk_fixed_point to_y = qk_fixed_point_of(common / (0x1p20 * y->scale));
  for (int a = 0; a < 256; a++)
    for (int b = 0; b < 256; b++) {
      int32_t code = qk_scale_fixed(scaled[0][a] + scaled[1][b], to_y) + qk_unsigned_zero(y);
      code = code < min ? min : code > max ? max : code;
      int64_t least = code * step - (int64_t)a * m[0] - (int64_t)b * m[1];
      narrow(&found, a, b, code > min ? least : -2 * unbounded,
             code < max ? least + step - 1 : 2 * unbounded);
    }
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++) {
      int32_t tried[2] = {m[0] + i - 1, m[1] + j - 1};
      if (found.least[i][j] <= found.most[i][j] && tried[0] >= 0 && tried[1] >= 0)
        return qk_set_quick_add(args, tried, found.least[i][j]);
    }
  return false;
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

  const qk_kernel *plain = qk_best_kernel(qk_target(context), QK_ADD);
  if (!subtracts && plain->traits & QK_ADDS_QUICKLY && !qk_is_role_pinned(QK_ADD_TFLITE)) {
    struct qk_add_args quick = {CLAMP_FIELDS(y, step->bounds), .shift = 23};
    if (find_quick_add(o, common, &quick))
      return qk_plan_binary(context, plain, &quick, sizeof quick, 0.35, o, plan);
  }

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
