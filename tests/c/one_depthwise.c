/* Stages and filters one strip as the header of a `qkern generate --kernel` folder says to, and
 * compares it with plain loops. The build names the kernels STAGE, FILTER_3X3 and FILTER_ANY,
 * and N, their strip. It defines TFLITE if they round as TFLite does. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qkern_kernels.h"

#define JOIN(a, b) a##b
#define LAYOUT_OF(kernel) JOIN(kernel, _layout)

enum { SIDE = 9, MAX_TAPS = 5, LINE = SIDE * 4 * N, X_ZERO = 128, Y_ZERO = 131 };

static uint8_t x[SIDE][SIDE][N], y[SIDE][N];
static int8_t w[N * MAX_TAPS * MAX_TAPS];
static int32_t w_zero[N], bias[N];
static float scales[N];
static _Alignas(QK_ALIGNMENT) uint8_t cells[2 * SIDE][LINE], weights[4096], channels[1024];
static _Alignas(QK_ALIGNMENT) struct qk_output output;

static double scaled(int32_t sum, float scale) {
#ifdef TFLITE
  int exponent;
  double fraction = frexp(scale, &exponent);
  return exponent > 0 ? floor(sum * (double)scale + 0.5)
                      : round(ldexp(floor(sum * fraction + 0.5), exponent));
#else
  return rintf((float)sum * scale);
#endif
}

static uint8_t expected(const qk_layer *layer, size_t row, size_t column, size_t n) {
  int32_t sum = bias[n];
  for (size_t i = 0; i < layer->taps * layer->k; i++)
    sum += (x[row + i / layer->k][column + i % layer->k][n] - X_ZERO) *
           (w[n * layer->taps * layer->k + i] - w_zero[n]);
  return (uint8_t)fmin(255, fmax(0, scaled(sum, scales[n]) + Y_ZERO));
}

typedef enum { RIGHT, REFUSED, WRONG } verdict;

static verdict check(void (*filter)(const struct qk_dwconv_args *), const qk_layout *layout,
                     size_t height, size_t width) {
#ifdef TFLITE
  double multipliers[N];
  for (size_t n = 0; n < N; n++) multipliers[n] = scales[n];
  qk_layer layer = {N, height, width, w, w_zero, bias, NULL, NULL, X_ZERO, multipliers};
#else
  qk_layer layer = {N, height, width, w, w_zero, bias, scales, NULL, X_ZERO};
#endif
  size_t pitch = layout->kr > 1 ? 2 : 1, offsets[MAX_TAPS * MAX_TAPS];
  size_t steps = qk_depthwise_lines(layout, &layer) * width, columns = SIDE - width + 1;
  for (size_t i = 0; i < steps; i++)
    offsets[i] = i / width * layout->kr / pitch * LINE + i % width * qk_depthwise_cell_size(layout);
  for (size_t row = 0; row + height <= SIDE; row++) {
    if (!qk_pack_depthwise(layout, &layer, row % pitch, weights, channels)) return REFUSED;
    filter(&(struct qk_dwconv_args){.rows = 1,
                                    .columns = columns,
                                    .steps = steps,
                                    .offsets = offsets,
                                    .x = cells[row / pitch],
                                    .weights = weights,
                                    .channels = channels,
                                    .output = &output,
                                    .y = y[0],
                                    .y_pixel = N});
    for (size_t i = 0; i < columns * N; i++)
      if (y[i / N][i % N] != expected(&layer, row, i / N, i % N)) return WRONG;
  }
  return RIGHT;
}

static void report(const char *name) {
  static const char *const words[] = {"right", "refused", "wrong"};
  const qk_layout *layout = &LAYOUT_OF(STAGE);
  const uint8_t *rows[4 * SIDE] = {0};
  for (size_t row = 0; row < SIDE; row++) rows[row] = x[row][0];
  struct qk_dwconv_stage_args staging = {.lines = SIDE,
                                         .columns = SIDE,
                                         .rows = rows,
                                         .x_pixel = N,
                                         .cells = cells[0],
                                         .line_size = LINE,
                                         .flip = layout->traits & QK_SIGNED_INPUT ? 0x80808080 : 0};
  memset(staging.padding, X_ZERO, sizeof staging.padding);
  STAGE(&staging);
  printf("%s: %s %s\n", name, words[check(FILTER_3X3, &LAYOUT_OF(FILTER_3X3), 3, 3)],
         words[check(FILTER_ANY, &LAYOUT_OF(FILTER_ANY), 4, 5)]);
}

static void randomize(int heaviest, int zero_points) {
  for (size_t i = 0; i < sizeof x; i++) ((uint8_t *)x)[i] = (uint8_t)rand();
  for (size_t i = 0; i < sizeof w; i++) w[i] = (int8_t)(rand() % (2 * heaviest + 1) - heaviest);
  for (size_t n = 0; n < N; n++) {
    w_zero[n] = rand() % (2 * zero_points + 1) - zero_points;
    bias[n] = rand() % 2001 - 1000;
    scales[n] = (float)(1 + rand() % 100) / 20000;
  }
}

/* Every weight is -128 less its zero point, and every code is -128 less its own. */
static void smallest(int32_t zero_point) {
  memset(x, 0, sizeof x);
  memset(w, INT8_MIN + zero_point, sizeof w);
  for (size_t n = 0; n < N; n++) w_zero[n] = zero_point, bias[n] = 0, scales[n] = 1 / 4000.0f;
}

int main(void) {
  qk_pack_code_output(&output, false, Y_ZERO, 0, 255);
  randomize(115, 10), report("zero points");
  randomize(127, 0), report("symmetric");
  memset(x, 0, sizeof x), w[0] = INT8_MIN, report("one -128");
  smallest(0), report("all -128");
  smallest(9), report("all -128 less a zero point");
  randomize(127, 127), report("nine bits");
  randomize(127, 0), scales[N - 1] = 1e6f, report("large results");
  return 0;
}
