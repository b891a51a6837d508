/* ---- TFLite's fixed-point multipliers, and the form in which kernels take them ---- */
#ifndef QK_LAYOUT_FIXED_POINT_H
#define QK_LAYOUT_FIXED_POINT_H

/* Stands for 2^left * (fraction / 2^31) / 2^right. */
typedef struct qk_fixed_point {
  int32_t fraction, left, right;
} qk_fixed_point;

static inline qk_fixed_point qk_with_exponent(int32_t fraction, int32_t exponent) {
  qk_fixed_point m = {fraction, exponent > 0 ? exponent : 0, exponent < 0 ? -exponent : 0};
  return m;
}

/* A multiplier of this much takes every sum but 0 out of the range of codes. So does any larger. */
#define QK_SATURATING_MULTIPLIER 256.0

/* `real` is from 0 to 2^30. Its fraction is rounded half up, and what is below 2^-32 becomes 0. */
static inline qk_fixed_point qk_fixed_point_of(double real) {
  const uint64_t one = (uint64_t)1 << 52;
  uint64_t bits;
  memcpy(&bits, &real, sizeof bits);
  uint64_t fraction = (bits % one + one + (1 << 21)) >> 22, carry = fraction >> 31;
  int32_t exponent = (int32_t)(bits / one + carry) - 1022;
  if (exponent < -31) return qk_with_exponent(0, -1);
  return qk_with_exponent((int32_t)(fraction >> carry), exponent);
}

/* The same, for a multiplier of any size whose results become codes. */
static inline qk_fixed_point qk_multiplier_to_codes(double real) {
  return qk_fixed_point_of(real < QK_SATURATING_MULTIPLIER ? real : QK_SATURATING_MULTIPLIER);
}

/* Whether a kernel with these traits needs its careful path for it. */
static inline bool qk_needs_care(qk_fixed_point m, uint32_t traits) {
  return m.left > 0 || (m.right == 0 && !(traits & QK_UNSIGNED_SUMS));
}

/* What to add to every shifted sum, to make it unsigned. Its product with the fraction ends in a
 * half, which does the first rounding, unless the left shift leaves nothing to round. */
static inline int64_t qk_lift_for(qk_fixed_point m, int64_t lowest) {
  int64_t factor = (int64_t)1 << m.left;
  int64_t half = m.fraction ? (1 << 30) / (m.fraction & -m.fraction) : 0;
  int64_t first = half < factor ? 0 : half, period = half < factor ? factor : 2 * half;
  return lowest + first >= 0 ? first : first + (period - 1 - lowest - first) / period * period;
}

/* Fills one lane's words, but for the zero point. The kernel's sum lies from `lowest` to `highest`,
 * and it must then add the word of the bias. False if it could overflow. */
static inline bool qk_encode_fixed_point(qk_fixed_point m, uint32_t traits, int64_t lowest,
                                         int64_t highest, uint32_t words[QK_FIXED_ARRAYS]) {
  int64_t factor = (int64_t)1 << m.left;
  memset(words, 0, 4 * QK_FIXED_ARRAYS);
  words[QK_FIXED_FACTOR] = (uint32_t)factor;
  words[QK_FIXED_MULTIPLIER] = (uint32_t)m.fraction;
  words[QK_FIXED_SHIFT] = (uint32_t)-m.right;
  if (lowest < INT32_MIN / factor || highest > INT32_MAX / factor) return false;
  if (!(traits & QK_UNSIGNED_SUMS)) return true;

  int64_t lift = qk_lift_for(m, lowest * factor), half = (int64_t)1 << m.right >> 1;
  words[QK_FIXED_BIAS] = (uint32_t)(lift / factor);
  words[QK_FIXED_MULTIPLIER] = words[QK_FIXED_ODD_MULTIPLIER] = 2 * (uint32_t)m.fraction;
  words[QK_FIXED_SHIFT] = (uint32_t)m.right;
  words[QK_FIXED_ADDEND] = (uint32_t)(half - (lift * m.fraction >> 31));
  /* Without a shift nothing may be lowered, or nothing but what saturates. */
  words[QK_FIXED_HALF] = (uint32_t)(half ? half : -(1 << 30));
  int64_t largest = highest * factor * m.fraction / INT32_MAX + half;
  return highest * factor + lift <= UINT32_MAX && largest < INT32_MAX - 256; /* SSE2 uses floats */
}

/* Puts those words in a channel block of nr lanes, with the rest of the bias and the weights' zero
 * point. */
static inline void qk_fill_fixed_lane(void *block, size_t nr, size_t lane, uint32_t bias,
                                      int32_t zero_point, uint32_t words[QK_FIXED_ARRAYS]) {
  words[QK_FIXED_BIAS] += bias;
  words[QK_FIXED_ZERO_POINT] = (uint32_t)-zero_point;
  size_t odd = QK_FIXED_ODD_MULTIPLIER;
  for (size_t array = 0; array < odd; array++)
    memcpy((char *)block + 4 * (array * nr + lane), &words[array], 4);
  if (lane % 2) memcpy((char *)block + 4 * (odd * nr + lane - 1), &words[odd], 4);
}

#endif
