/* The fixed-point arithmetic of TFLite's softmax. docs/arithmetic.md has the formulas. */
#ifndef QK_SOFTMAX_MATH_H
#define QK_SOFTMAX_MATH_H

#include "core/common.h"

/* a * b / 2^31, with halves rounded up. */
static inline int32_t qk_times_fraction(int32_t a, int32_t b) {
  return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

static inline uint32_t qk_softmax_term(uint32_t power) { return (power + 2048) >> 12; }

typedef struct qk_reciprocal {
  int32_t factor;
  int shift;
} qk_reciprocal;

/* Of a sum of terms, for results of `bytes` bytes: 1 or 2. Three of Newton's steps find it, once
 * the sum is scaled to from 1/2 to 1. */
static inline qk_reciprocal qk_softmax_reciprocal(uint64_t sum, int bytes) {
  int32_t half = (int32_t)(sum < INT32_MAX ? sum : INT32_MAX);
  int shift = 42 - 8 * bytes;
  for (; half < 1 << 30; shift--) half *= 2;
  int32_t guess = 1515870810 + qk_times_fraction(half, -1010580540); /* (48 - 32 * half) / 17 */
  for (int step = 0; step < 3; step++)
    guess += 4 * qk_times_fraction(guess, (1 << 29) - qk_times_fraction(half, guess));
  return (qk_reciprocal){guess < 1 << 30 ? 2 * guess : INT32_MAX, shift};
}

/* As an unsigned code. */
static inline int32_t qk_share(uint32_t power, qk_reciprocal reciprocal, int bytes) {
  int64_t share = qk_times_fraction(reciprocal.factor, (int32_t)power), most = (1 << 8 * bytes) - 1;
  share = ((share >> (reciprocal.shift - 1)) + 1) >> 1;
  return (int32_t)(share < most ? share : most);
}

/* The softmax of `depth` codes that lie `stride` apart. */
static inline void qk_softmax_column(const uint8_t *x, void *y, size_t depth, size_t stride,
                                     const uint32_t *powers, uint8_t flip, int bytes) {
  int top = 0;
  for (size_t i = 0; i < depth; i++)
    top = top < (x[i * stride] ^ flip) ? x[i * stride] ^ flip : top;
  uint64_t sum = 0;
  for (size_t i = 0; i < depth; i++) sum += qk_softmax_term(powers[top - (x[i * stride] ^ flip)]);
  qk_reciprocal reciprocal = qk_softmax_reciprocal(sum, bytes);
  for (size_t i = 0; i < depth; i++) {
    int32_t share = qk_share(powers[top - (x[i * stride] ^ flip)], reciprocal, bytes);
    if (bytes == 1)
      ((uint8_t *)y)[i * stride] = (uint8_t)share ^ flip;
    else
      ((int16_t *)y)[i * stride] = (int16_t)(share + INT16_MIN);
  }
}

#endif
