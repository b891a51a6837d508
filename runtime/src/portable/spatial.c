/* The kernels of pooling and of moving bytes, in plain C. */
#include "portable/results.h"

/* Channels are reduced this many at a time, in loops that a compiler can vectorise. */
enum { PIECE = 64 };

static const uint8_t *tap(const struct qk_pool_args *p, size_t pixel, size_t row, size_t column) {
  return p->x + pixel * p->pixel_step + row * p->row_step + column * p->column_step;
}

typedef void reduction(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count);

static void each_piece(const struct qk_pool_args *p, reduction *reduce) {
  for (size_t pixel = 0; pixel < p->pixels; pixel++)
    for (size_t first = 0; first < p->channels; first += PIECE)
      reduce(p, pixel, first, qk_min(PIECE, p->channels - first));
}

static void maximum(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count) {
  uint8_t best[PIECE] = {0}, flip = (uint8_t)p->flip, *y = p->y + pixel * p->channels + first;
  for (size_t row = 0; row < p->rows; row++)
    for (size_t column = 0; column < p->columns; column++) {
      const uint8_t *x = tap(p, pixel, row, column) + first;
      for (size_t i = 0; i < count; i++) {
        uint8_t code = x[i] ^ flip;
        best[i] = code > best[i] ? code : best[i];
      }
    }
  for (size_t i = 0; i < count; i++) y[i] = best[i] ^ flip;
}

static void argmax(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count) {
  uint8_t best[PIECE] = {0}, flip = (uint8_t)p->flip;
  uint32_t winners[PIECE], here = p->index + (uint32_t)pixel * p->index_pixel_step;
  for (size_t i = 0; i < count; i++) winners[i] = here;
  for (size_t row = 0; row < p->rows; row++, here += p->index_row_skip)
    for (size_t column = 0; column < p->columns; column++, here += p->index_column_step) {
      const uint8_t *x = tap(p, pixel, row, column) + first;
      for (size_t i = 0; i < count; i++) {
        uint8_t code = x[i] ^ flip;
        winners[i] = code > best[i] ? here : winners[i];
        best[i] = code > best[i] ? code : best[i];
      }
    }
  for (size_t i = 0, at = pixel * p->channels + first; i < count; i++, at++) {
    p->y[at] = best[i] ^ flip;
    p->indices[at] = winners[i];
  }
}

static void add_up(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count,
                   int32_t *restrict sums) {
  uint8_t flip = (uint8_t)p->flip;
  for (size_t i = 0; i < count; i++) sums[i] = p->bias;
  for (size_t row = 0; row < p->rows; row++)
    for (size_t column = 0; column < p->columns; column++) {
      const uint8_t *x = tap(p, pixel, row, column) + first;
      for (size_t i = 0; i < count; i++) sums[i] += x[i] ^ flip;
    }
}

static void average(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count) {
  int32_t sums[PIECE];
  uint8_t *y = p->y + pixel * p->channels + first;
  add_up(p, pixel, first, count, sums);
  for (size_t i = 0; i < count; i++) y[i] = qk_to_code((float)sums[i] * p->multiplier, p->output);
}

static void average_tflite(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count) {
  int32_t sums[PIECE];
  uint8_t *y = p->y + pixel * p->channels + first;
  add_up(p, pixel, first, count, sums);
  for (size_t i = 0; i < count; i++)
    y[i] = qk_requantize_tflite((uint32_t)sums[i], qk_only_lane(p->scaling), p->output);
}

static void sum(const struct qk_pool_args *p, size_t pixel, size_t first, size_t count) {
  add_up(p, pixel, first, count, (int32_t *)p->y + first);
}

QK_KERNEL_ABI void qk_sumpool_portable(const void *args) { each_piece(args, sum); }
QK_KERNEL_ABI void qk_maxpool_portable(const void *args) { each_piece(args, maximum); }
QK_KERNEL_ABI void qk_argmaxpool_portable(const void *args) { each_piece(args, argmax); }
QK_KERNEL_ABI void qk_avgpool_portable(const void *args) { each_piece(args, average); }
QK_KERNEL_ABI void qk_avgpool_tflite_portable(const void *args) {
  each_piece(args, average_tflite);
}

static uint32_t given_sum(const struct qk_pool_args *p, size_t channel) {
  return (uint32_t)p->bias + ((const uint32_t *)p->x)[channel];
}

QK_KERNEL_ABI void qk_round_sums_portable(const void *args) {
  const struct qk_pool_args *p = args;
  for (size_t i = 0; i < p->channels; i++)
    p->y[i] = qk_to_code((float)(int32_t)given_sum(p, i) * p->multiplier, p->output);
}

QK_KERNEL_ABI void qk_round_sums_tflite_portable(const void *args) {
  const struct qk_pool_args *p = args;
  for (size_t i = 0; i < p->channels; i++)
    p->y[i] = qk_requantize_tflite(given_sum(p, i), qk_only_lane(p->scaling), p->output);
}

QK_KERNEL_ABI void qk_copy_rows_portable(const void *args) {
  const struct qk_copy_rows_args *c = args;
  for (ptrdiff_t row = 0; row < (ptrdiff_t)c->rows; row++)
    memcpy(c->y + row * c->y_stride, c->x + row * c->x_stride, c->size);
}

QK_KERNEL_ABI void qk_transpose_portable(const void *args) {
  struct qk_transpose_args t = *(const struct qk_transpose_args *)args;
  for (size_t block = 0; block < t.blocks; block++)
    for (size_t column = 0; column < t.columns; column++) {
      const uint8_t *x = t.x + block * t.x_step + column;
      uint8_t *y = t.y + block * t.y_step + column * t.y_stride;
      for (size_t i = 0; i < sizeof t.row_offsets / sizeof(size_t); i++) y[i] = x[t.row_offsets[i]];
    }
}
