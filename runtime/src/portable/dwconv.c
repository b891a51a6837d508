/* Depthwise convolution in plain C. A cell is 16 channels of one pixel, as int16. */
#include "portable/results.h"

enum { NR = 16 }; /* as in the catalog */

typedef uint8_t requantizer(uint32_t sum, qk_lane lane, const struct qk_output *output);

static inline void dwconv(const struct qk_dwconv_args *d, requantizer *requantize) {
  for (size_t row = 0; row < d->rows; row++)
    for (size_t column = 0; column < d->columns; column++) {
      uint32_t sums[NR];
      memcpy(sums, qk_at(d->channels, QK_CHANNEL_BIAS * sizeof sums), sizeof sums);
      const int16_t *w = d->weights;
      for (size_t step = 0; step < d->steps; step++, w += NR) {
        const int16_t *cells = qk_at(d->x, row * d->x_row + d->offsets[step]);
        for (size_t n = 0; n < NR; n++) sums[n] += (uint32_t)(cells[column * NR + n] * w[n]);
      }
      uint8_t *y = d->y + row * d->y_row + column * d->y_pixel;
      for (size_t n = 0; n < NR; n++)
        y[n] = requantize(sums[n], (qk_lane){qk_at(d->channels, 4 * n), 4 * NR}, d->output);
    }
}

QK_KERNEL_ABI void qk_dwconv_portable(const void *args) { dwconv(args, qk_requantize); }
QK_KERNEL_ABI void qk_dwconv_tflite_portable(const void *args) {
  dwconv(args, qk_requantize_tflite);
}

QK_KERNEL_ABI void qk_dwconv_stage_portable(const void *args) {
  struct qk_dwconv_stage_args s = *(const struct qk_dwconv_stage_args *)args;
  for (size_t line = 0; line < s.lines; line++) {
    int16_t *restrict cell = qk_at(s.cells, line * s.line_size);
    for (size_t column = 0; column < s.columns; column++, cell += NR) {
      const uint8_t *x = s.rows[line] ? s.rows[line] + s.x_offset + column * s.x_pixel : s.padding;
      for (size_t n = 0; n < NR; n++) cell[n] = x[n] ^ (uint8_t)s.flip;
    }
  }
}

QK_KERNEL_ABI void qk_dwconv_gather_portable(const void *args) {
  struct qk_dwconv_gather_args g = *(const struct qk_dwconv_gather_args *)args;
  for (size_t pixel = 0; pixel < g.pixels; pixel++)
    for (size_t i = 0; i < g.channels; i++)
      g.y[pixel * g.y_pixel + i] = g.x[pixel * g.x_pixel + (g.sources ? g.sources[i] : i)];
}
