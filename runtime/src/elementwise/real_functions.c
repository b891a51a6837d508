#include "elementwise/real_functions.h"

#include "core/tensor.h"

/* ln 2 in two parts. The first is short, so that its multiples are exact. */
static const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;

/* e^x - 1 for |x| up to 1/2, by Taylor's series. */
static double small_expm1(double x) {
  double sum = 0;
  for (int n = 17; n > 0; n--) sum = (1 + sum) * x / n;
  return sum;
}

/* Beyond 700 either way, no float can tell the difference. */
double qk_exp(double x) {
  x = qk_clamp(x, -700, 700);
  double twos = qk_round(x / (ln2_high + ln2_low)), power;
  uint64_t bits = (uint64_t)((int32_t)twos + 1023) << 52;
  memcpy(&power, &bits, sizeof power);
  return (1 + small_expm1(x - twos * ln2_high - twos * ln2_low)) * power;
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

/* ln((1 + s) / (1 - s)) for |s| up to 0.18, by the series of the inverse hyperbolic tangent. */
static double log_of_ratio(double s) {
  double sum = 0;
  for (int n = 23; n > 1; n -= 2) sum = (sum + 1.0 / n) * s * s;
  return 2 * s + 2 * s * sum;
}

double qk_ln(double x) {
  if (x < 0) return (x - x) / (x - x); /* NaN */
  if (x == 0) return -1 / (x * x);
  if (x > DBL_MAX) return x;
  int twos = x < DBL_MIN ? -54 : 0;
  if (twos) x *= 0x1p54;
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  twos += (int)(bits >> 52) - 1023;
  bits = (bits & (((uint64_t)1 << 52) - 1)) | (uint64_t)1023 << 52;
  memcpy(&x, &bits, sizeof x);
  if (x > 1.4142135623730951) x /= 2, twos++;
  return twos * ln2_high + (twos * ln2_low + log_of_ratio((x - 1) / (x + 1)));
}

double qk_ln1p(double x) {
  return x > -0.25 && x < 0.25 ? log_of_ratio(x / (2 + x)) : qk_ln(1 + x);
}

/* ---- Sine and cosine ---- */

/* The bits of 1 / (2 pi), with 64 zeros before its point. */
static const uint32_t TURNS_IN_A_RADIAN[] = {
    0x00000000, 0x00000000, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410,
    0x7F9458EA, 0xF7AEF158, 0x6DC91B8E, 0x909374B8, 0x01924BBA, 0x82746487, 0x3F877AC7, 0x2C4A69CF,
    0xBA208D7D, 0x4BAED121, 0x3A671C09, 0xAD17DF90, 0x4E64758E, 0x60D4CE7D, 0x272117E2, 0xEF7E4A0E,
    0xC7FE25FF, 0xF7816603, 0xFBCBC462, 0xD6829B47, 0xDB4D9FB3, 0xC9F2C26D, 0xD3D18FD9, 0xA797FA8B,
    0x5D49EEB1, 0xFAF97C5E, 0xCF41CE7D, 0xE294A4BA, 0x9AFED7EC, 0x47E35742, 0x1580CC11, 0xBF1EDAEA,
};

/* Takes whole quarter turns out of a finite x of 1/2 or more, and returns how many, modulo 4.
 *
 * x is an integer times 2^e, so the first e bits of 1 / (2 pi) give only whole turns. Multiplying
 * by the 192 bits that follow leaves the part of a turn exactly enough, however large x is. */
static uint32_t take_quarter_turns(double *x) {
  enum { LIMBS = 6 };
  uint64_t bits;
  memcpy(&bits, x, sizeof bits);
  const uint64_t halves[] = {(uint32_t)bits, (bits >> 32 & 0xFFFFF) | 0x100000};
  uint32_t part[LIMBS] = {0}, skipped = (uint32_t)(bits >> 52) + 64 - 1075;
  for (int half = 0; half < 2; half++) {
    uint64_t carry = 0;
    for (int i = LIMBS - 1; i >= half; i--) {
      const uint32_t *at = TURNS_IN_A_RADIAN + skipped / 32 + i;
      uint32_t limb = (uint32_t)(((uint64_t)at[0] << 32 | at[1]) >> (32 - skipped % 32));
      carry += limb * halves[half] + part[i - half];
      part[i - half] = (uint32_t)carry, carry >>= 32;
    }
  }
  uint32_t rounded = part[0] + (1u << 29);
  double rest = (double)(rounded % (1u << 30)) - 0x1p29;
  for (int i = 1; i < LIMBS; i++) rest = rest * 0x1p32 + part[i];
  *x = rest * 0x1p-192 * 6.283185307179586;
  return rounded >> 30;
}

/* The sine of x, which is not negative, plus some quarter turns. */
static double turned_sine(double x, uint32_t quarters) {
  if (x > DBL_MAX) return x - x; /* NaN */
  if (x > 0.75) quarters += take_quarter_turns(&x);
  double sum = 1;
  for (int n = quarters % 2 ? 18 : 19; n > 1; n -= 2) sum = 1 - sum * x * x / (n * (n - 1));
  if (quarters % 2 == 0) sum *= x;
  return quarters & 2 ? -sum : sum;
}

double qk_sin(double x) { return x < 0 ? turned_sine(-x, 2) : turned_sine(x, 0); }
double qk_cos(double x) { return turned_sine(x < 0 ? -x : x, 1); }
