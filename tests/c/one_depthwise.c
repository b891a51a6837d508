/* Stages and filters one strip as the header of a `qkern generate --kernel` folder says to, and
 * compares it with plain loops. The build names the kernels STAGE, FILTER_3X3 and FILTER_ANY,
 * and N, their strip. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qkern_kernels.h"

#define JOIN(a, b) a##b
#define LAYOUT_OF(kernel) JOIN(kernel, _layout)

enum { SIDE = 9, MAX_TAPS = 5, LINE = SIDE * 4 * N, X_ZERO = 119, Y_ZERO = 131 };

static const qk_layout *const layout = &LAYOUT_OF(STAGE);
static uint8_t x[SIDE][SIDE][N], y[SIDE][N];
static int8_t w[N * MAX_TAPS * MAX_TAPS];
static int32_t w_zero[N], bias[N];
static float scales[N];
static _Alignas(QK_ALIGNMENT) uint8_t cells[2 * SIDE][LINE], weights[4096], channels[1024];
static _Alignas(QK_ALIGNMENT) struct qk_output output;

static uint8_t expected(const qk_layer *layer, size_t row, size_t column, size_t n) {
  int32_t sum = bias[n];
  for (size_t i = 0; i < layer->taps * layer->k; i++)
    sum += (x[row + i / layer->k][column + i % layer->k][n] - X_ZERO) *
           (w[n * layer->taps * layer->k + i] - w_zero[n]);
  return (uint8_t)fminf(255, fmaxf(0, rintf((float)sum * scales[n]) + Y_ZERO));
}

static bool check(void (*filter)(const struct qk_dwconv_args *), size_t height, size_t width) {
  qk_layer layer = {N, height, width, w, w_zero, bias, scales, NULL, X_ZERO};
  size_t pitch = layout->kr > 1 ? 2 : 1, offsets[MAX_TAPS * MAX_TAPS];
  size_t steps = qk_depthwise_lines(layout, &layer) * width, columns = SIDE - width + 1;
  for (size_t i = 0; i < steps; i++)
    offsets[i] = i / width * layout->kr / pitch * LINE + i % width * qk_depthwise_cell_size(layout);
  for (size_t row = 0; row + height <= SIDE; row++) {
    if (!qk_pack_depthwise(layout, &layer, row % pitch, weights, channels)) return false;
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
      if (y[i / N][i % N] != expected(&layer, row, i / N, i % N)) return false;
  }
  return true;
}

int main(void) {
  for (size_t i = 0; i < sizeof x; i++) ((uint8_t *)x)[i] = (uint8_t)rand();
  for (size_t i = 0; i < sizeof w; i++) w[i] = (int8_t)(rand() % 231 - 115);
  for (size_t n = 0; n < N; n++) {
    w_zero[n] = rand() % 21 - 10;
    bias[n] = rand() % 2001 - 1000;
    scales[n] = (float)(1 + rand() % 100) / 20000;
  }
  qk_pack_code_output(&output, false, Y_ZERO, 0, 255);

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
  puts(check(FILTER_3X3, 3, 3) && check(FILTER_ANY, 4, 5) ? "right" : "wrong");
  return 0;
}
