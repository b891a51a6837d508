#include "elementwise/real_functions.h"

#include "core/tensor.h"

/* e^x - 1 for |x| up to 1/2, by Taylor's series. */
static double small_expm1(double x) {
  double sum = 0;
  for (int n = 17; n > 0; n--) sum = (1 + sum) * x / n;
  return sum;
}

/* Beyond 700 either way, no float can tell the difference. */
double qk_exp(double x) {
  const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
  x = qk_clamp(x, -700, 700);
  double twos = qk_round(x / (ln2_high + ln2_low)), power;
  uint64_t bits = (uint64_t)((int32_t)twos + 1023) << 52;
  memcpy(&power, &bits, sizeof power);
  return (1 + small_expm1(x - twos * ln2_high - twos * ln2_low)) * power;
}

/* Halving the exponent comes within 7%, and each of Newton's steps doubles the correct digits. The
 * result is within a unit in its last place, so as a float it is the nearest. */
double qk_sqrt(double x) {
  if (x < 0) return (x - x) / (x - x); /* NaN */
  if (x == 0 || x > DBL_MAX) return x;
  if (x < DBL_MIN) return qk_sqrt(x * 0x1p108) * 0x1p-54;
  uint64_t bits;
  double root;
  memcpy(&bits, &x, sizeof bits);
  bits = (bits >> 1) + ((uint64_t)1023 << 51);
  memcpy(&root, &bits, sizeof root);
  for (int step = 0; step < 4; step++) root = (root + x / root) / 2;
  return root;
}

double qk_tanh(double x) {
  double grown = x > -0.25 && x < 0.25 ? small_expm1(2 * x) : qk_exp(2 * x) - 1;
  return grown / (grown + 2);
}

/* The standard normal distribution: a series near zero, and Laplace's continued fraction beyond. */
double qk_normal_distribution(double x) {
  if (x < -30 || x > 30) return x > 0;
  double density = qk_exp(-x * x / 2) * 0.3989422804014327, size = x < 0 ? -x : x, rest = 0;
  if (size < 2.5) {
    for (int n = 71; n > 1; n -= 2) rest = (1 + rest) * x * x / n;
    return 0.5 + density * x * (1 + rest);
  }
  for (int n = 80; n > 0; n--) rest = n / (size + rest);
  double tail = density / (size + rest);
  return x < 0 ? tail : 1 - tail;
}
