/* Calls the kernels of a `qkern generate --kernel` folder as its header says to, and compares
 * them with plain loops. chosen.h lists them as CHECK(kernel, result, indirect). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qkern_kernels.h"

enum result { CODES, SUMS, FLOATS, TFLITE };
enum { MAX_M = 32, N = 70, MAX_TAPS = 3, MAX_K = 70, X_ZERO = 119, Y_ZERO = 131 };
typedef QK_KERNEL_ABI void kernel(const struct qk_gemm_args *);

static uint8_t x[MAX_TAPS][MAX_M][MAX_K], a[MAX_TAPS][MAX_M][MAX_K];
static int8_t w[N * MAX_TAPS * MAX_K];
static int32_t w_zero[N], bias[N], row_sums[MAX_M], row_zero[MAX_M];
static float scales[N], offsets[N], row_scales[MAX_M];
static double multipliers[N];
static const uint8_t *rows[MAX_TAPS * MAX_M];
static _Alignas(QK_ALIGNMENT) char weights[1 << 16], channels[1 << 13];
static _Alignas(QK_ALIGNMENT) struct qk_output output;
static union {
  uint8_t codes[4 * N];
  int32_t sums[N];
  float floats[N];
} c[MAX_M];

static void randomize(const qk_layout *layout, size_t taps, size_t k, bool smallest) {
  for (size_t i = 0; i < sizeof w; i++) w[i] = (int8_t)(smallest ? -128 : rand() % 255 - 127);
  w[0] = -128;
  for (size_t n = 0; n < N; n++) {
    w_zero[n] = rand() % 21 - 10;
    bias[n] = rand() % 20001 - 10000;
    scales[n] = (float)(1 + rand() % 100) / 30000;
    multipliers[n] = n == 5 ? 1.5 : (1 + rand() % 100) / 30000.0;
    offsets[n] = (float)(rand() % 100) / 7;
  }
  memset(row_sums, 0, sizeof row_sums);
  for (size_t tap = 0; tap < taps; tap++)
    for (size_t m = 0; m < layout->mr; m++) {
      rows[tap * layout->mr + m] = a[tap][m];
      row_zero[m] = X_ZERO;
      row_scales[m] = 0.3f;
      for (size_t i = 0; i < k; i++) {
        row_sums[m] += x[tap][m][i] = smallest ? 0 : (uint8_t)rand();
        a[tap][m][i] = x[tap][m][i] ^ (layout->traits & QK_SIGNED_INPUT ? 0x80 : 0);
      }
    }
}

/* Doubles hold these products exactly. */
static double round_twice(int32_t sum, double multiplier) {
  int exponent;
  double fraction = round(ldexp(frexp(multiplier, &exponent), 31));
  double high = floor(ldexp(sum * fraction, (exponent > 0 ? exponent : 0) - 31) + 0.5);
  return round(ldexp(high, exponent < 0 ? exponent : 0));
}

static bool is_right(enum result result, size_t m, size_t n, size_t taps, size_t k) {
  int32_t sum = result == FLOATS ? 0 : bias[n];
  for (size_t tap = 0; tap < taps; tap++)
    for (size_t i = 0; i < k; i++)
      sum += (x[tap][m][i] - X_ZERO) * (w[(n * taps + tap) * k + i] - w_zero[n]);
  if (result == SUMS) return c[m].sums[n] == sum;
  if (result == FLOATS) return c[m].floats[n] == (float)sum * (scales[n] * 0.3f) + offsets[n];
  double steps =
      result == TFLITE ? round_twice(sum, multipliers[n]) : rintf((float)sum * scales[n]);
  return c[m].codes[n] == fmin(250, fmax(3, steps + Y_ZERO));
}

/* With `smallest`, every weight and every signed code is -128: the one case where pairs wrap. */
static bool check(kernel *run, const qk_layout *layout, enum result result, size_t taps, size_t k,
                  bool smallest) {
  randomize(layout, taps, k, smallest);
  qk_layer layer = {N, taps, k, w, w_zero, bias, scales, NULL, X_ZERO, multipliers};
  if (result == FLOATS) {
    layer = (qk_layer){N, taps, k, w, w_zero, NULL, scales, offsets, 0, NULL};
    qk_pack_float_output(&output, -INFINITY, INFINITY);
  } else {
    qk_pack_code_output(&output, false, Y_ZERO, 3, 250);
  }
  if (qk_gemm_weights_size(layout, &layer) > sizeof weights ||
      qk_channel_blocks_size(layout, &layer) > sizeof channels)
    return false;
  if (!qk_pack_gemm(layout, &layer, (int8_t *)weights, channels))
    return smallest && layout->traits & QK_SUMS_PAIRS;
  run(&(struct qk_gemm_args){.m = layout->mr,
                             .n = N,
                             .k = k < layout->kr ? layout->kr : k,
                             .a = a[0][0],
                             .a_stride = MAX_K,
                             .rows = rows,
                             .taps = taps,
                             .weights = (int8_t *)weights,
                             .channels = channels,
                             .output = &output,
                             .row_sums = row_sums,
                             .row_zero_points = row_zero,
                             .row_scales = row_scales,
                             .c = c,
                             .c_stride = sizeof *c});
  for (size_t m = 0; m < layout->mr; m++)
    for (size_t n = 0; n < N; n++)
      if (!is_right(result, m, n, taps, k)) return false;

  bias[N - 1] = INT32_MAX; /* now a sum could overflow */
  return result == FLOATS || k == 1 || !qk_pack_gemm(layout, &layer, (int8_t *)weights, channels);
}

int main(void) {
#define CHECK(name, result, indirect)                                              \
  for (size_t i = 0, k = 1; i < 8; k = 1 + ++i / 2 * 23)                           \
    if (!check(name, &name##_layout, result, indirect ? MAX_TAPS : 1, k, i % 2)) { \
      printf("%s is wrong for k = %zu\n", #name, k);                               \
      return 1;                                                                    \
    }                                                                              \
  puts(#name);
#include "chosen.h"
  return 0;
}
