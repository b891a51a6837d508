/* TFLite's ADD, SUB and MUL. */
#include "core/fixed_point.h"
#include "elementwise/binary.h"

/* This needs what those bring. */
#include "elementwise/layout_elementwise_tflite.h"

_Static_assert(sizeof(struct qk_add_tflite_args) <= QK_MAP_LARGEST_ARGS, "a plan copies them");

/* Two multipliers whose sum is below this suit qk_set_quick_add. */
enum { QUICK_MULTIPLIERS = 127 << 16 };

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
  while (args->shift > 17 && both * (1 << args->shift) >= QUICK_MULTIPLIERS) args->shift--;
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
  qk_elementwise e = qk_elementwise_of(o, &step->bounds, qk_tflite_bound);
  e.subtracts = step->flags & QK_SUBTRACT;
  struct qk_add_tflite_args args = {0};
  QK_REQUIRE(qk_common_scale(&e) / (0x1p20 * e.y.scale) < 1,
             "scale is %g; it must be more than 2^-19 of the operands' scales, %g and %g",
             (double)e.y.scale, (double)e.a.scale, (double)e.b.scale);

  const qk_kernel *plain = qk_best_kernel(qk_target(context), QK_ADD);
  if (!e.subtracts && plain->traits & QK_ADDS_QUICKLY && !qk_is_role_pinned(QK_ADD_TFLITE)) {
    struct qk_add_args quick = {.shift = 23};
    QK_SET_CLAMP(&quick, &e);
    if (find_quick_add(o, qk_common_scale(&e), &quick))
      return qk_plan_binary(context, plain, &quick, sizeof quick, 0.35, o, plan);
  }
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_ADD_TFLITE);
  qk_fill_add_tflite(&e, kernel->traits, &args);
  return qk_plan_binary(context, kernel, &args, sizeof args, 1, o, plan);
}

qkern_status qk_plan_mul_tflite(const qkern_context *context, const qk_operands *o,
                                qk_plan **plan) {
  const qk_binary_step *step = o->params;
  QK_TRY(qk_check_binary(o, &step->bounds));
  qk_elementwise e = qk_elementwise_of(o, &step->bounds, qk_tflite_bound);
  struct qk_mul_tflite_args args = {0};
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_MUL_TFLITE);
  qk_fill_mul_tflite(&e, kernel->traits, &args);
  return qk_plan_binary(context, kernel, &args, sizeof args, 0.6, o, plan);
}
