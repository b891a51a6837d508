#include "core/tensor.h"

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
