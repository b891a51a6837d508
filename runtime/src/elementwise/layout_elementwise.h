/* ---- The constants of elementwise kernels ----
 *
 * Each function leaves the size and the pointers alone. False if the kernel would not be exact. */
#ifndef QK_LAYOUT_ELEMENTWISE_H
#define QK_LAYOUT_ELEMENTWISE_H

/* A byte in each quarter of a word, as kernels take it. */
static inline uint32_t qk_four_times(int32_t byte) { return 0x01010101u * (uint8_t)byte; }

static inline int32_t qk_unsigned_code(const qk_elementwise *e, int32_t code) {
  return code + (e->is_int8 ? 128 : 0);
}

#define QK_SET_CLAMP(args, e)                                  \
  ((args)->flip = qk_four_times(qk_unsigned_code(e, 0)),       \
   (args)->min = qk_four_times(qk_unsigned_code(e, (e)->min)), \
   (args)->max = qk_four_times(qk_unsigned_code(e, (e)->max)))

#define QK_SET_ZERO_POINTS(args, e)                                              \
  ((args)->a_zero_point = qk_four_times(qk_unsigned_code(e, (e)->a.zero_point)), \
   (args)->b_zero_point = qk_four_times(qk_unsigned_code(e, (e)->b.zero_point)))

static inline bool qk_fill_clamp(const qk_elementwise *e, struct qk_clamp_args *args) {
  QK_SET_CLAMP(args, e);
  return true;
}

/* ARMv7 NEON takes denormals for zero. With these scales that changes nothing: the scale and its
 * inverse are normal, and a denormal is less than half a step. */
static inline bool qk_is_ordinary(float scale) {
  return (scale >= 0x1p-125f) & (scale <= 0x1p126f);
}

#define QK_SET_QUANTIZING(args, e, value)                                             \
  ((args)->factor = (value), (args)->offset = qk_unsigned_code(e, (e)->y.zero_point), \
   (args)->flip = qk_four_times(qk_unsigned_code(e, 0)), qk_is_ordinary((e)->y.scale))

static inline bool qk_fill_quantize(const qk_elementwise *e, struct qk_quantize_args *args) {
  return QK_SET_QUANTIZING(args, e, 1 / e->y.scale);
}

static inline bool qk_fill_quantize_dividing(const qk_elementwise *e,
                                             struct qk_quantize_dividing_args *args) {
  return QK_SET_QUANTIZING(args, e, e->y.scale);
}

static inline bool qk_fill_quantize_away(const qk_elementwise *e,
                                         struct qk_quantize_away_args *args) {
  return QK_SET_QUANTIZING(args, e, e->y.scale);
}

static inline bool qk_fill_dequantize(const qk_elementwise *e, struct qk_dequantize_args *args) {
  args->factor = e->a.scale;
  args->offset = -qk_unsigned_code(e, e->a.zero_point);
  args->flip = (uint32_t)qk_unsigned_code(e, 0);
  return qk_is_ordinary(e->a.scale);
}

static inline bool qk_fill_mul(const qk_elementwise *e, struct qk_mul_args *args) {
  QK_SET_CLAMP(args, e), QK_SET_ZERO_POINTS(args, e);
  args->multiplier = (e->a.scale * e->b.scale) * (1 / e->y.scale);
  args->zero_point = qk_unsigned_code(e, e->y.zero_point);
  return args->multiplier >= 0 && args->multiplier - args->multiplier == 0; /* it is finite */
}

/* Whether some pair of codes could sum to a whole number of steps and a half. Modulo one step, each
 * code of one operand leaves a single candidate for the other, which an inverse finds. */
static inline bool qk_can_tie(const struct qk_add_args *args) {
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

/* Asks for the quick loop, which gives the unsigned code (a * m[0] + b * m[1] + bias) >> shift.
 * False if it would not be exact. No multiplier is negative, and rounded to multiples of 65536
 * they add up to at most 2^23.
 *
 * That loop keeps the top 16 bits of the sum, with saturation. It is exact if a saturated sum
 * still gives 255 (a shift of at most 23), the factor fits int16 (at least 18), and the fine sum
 * cannot wrap. */
static inline bool qk_set_quick_add(struct qk_add_args *args, const int32_t m[2], int64_t bias) {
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
static inline void qk_try_quick_add(struct qk_add_args *args) {
  int32_t m[2] = {args->a_multiplier, args->b_multiplier};
  if ((m[0] | m[1]) % 65536 == 0) {
    /* Every sum is 65536 n, with |n| < 32768. Adding n to it moves only ties, away from zero. */
    m[0] += m[0] / 65536;
    m[1] += m[1] / 65536;
  } else if ((uint8_t)args->min < args->zero_point[0] && qk_can_tie(args)) {
    return;
  }
  qk_set_quick_add(args, m,
                   ((int64_t)args->offset[0] << (args->shift - 1)) -
                       (int64_t)(args->a_zero_point & 0xFF) * m[0] -
                       (int64_t)(args->b_zero_point & 0xFF) * m[1]);
}

static inline bool qk_fill_add(const qk_elementwise *e, struct qk_add_args *args) {
  float ratios[2] = {e->a.scale / e->y.scale, e->b.scale / e->y.scale};
  float larger = ratios[0] > ratios[1] ? ratios[0] : ratios[1];
  if (!(ratios[0] >= 0 && ratios[1] >= 0 && larger < 0x1p21f) || e->subtracts) return false;
  QK_SET_CLAMP(args, e), QK_SET_ZERO_POINTS(args, e);
  args->quick = 0;
  for (args->shift = 31; larger * (float)(1u << args->shift) >= 0x1p22f;) args->shift--;
  args->shift_less_one = args->shift - 1;
  int32_t zero_point = qk_unsigned_code(e, e->y.zero_point);
  for (size_t i = 0; i < 2; i++) {
    /* Adding 2^23 rounds to a whole number. With tiny ratios, no sum reaches half a step. */
    float lifted = ratios[i] * (float)(1u << args->shift) + 0x1p23f;
    int32_t multiplier = larger >= 0x1p-10f ? (int32_t)lifted - (1 << 23) : 0;
    *(i ? &args->b_multiplier : &args->a_multiplier) = multiplier;
    args->upper[i] = (int16_t)(multiplier / 128 < INT16_MAX ? multiplier / 128 : INT16_MAX);
    args->ones[i] = (int16_t)(multiplier - 128 * args->upper[i]);
    args->zero_point[i] = (int16_t)zero_point;
    args->offset[i] = (int16_t)(2 * zero_point + 1);
  }
  qk_try_quick_add(args);
  return true;
}

#endif
