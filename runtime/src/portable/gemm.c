/* GEMM and indirect GEMM in plain C. Sums are unsigned, so that they may wrap on the way. */
#include "portable/results.h"

enum { MR = 4, NR = 8 }; /* as in the catalog */

typedef void (*store_fn)(const struct qk_gemm_args *g, size_t row, qk_lane lane, uint32_t sum,
                         void *c, size_t column);

static void store_code(const struct qk_gemm_args *g, size_t row, qk_lane lane, uint32_t sum,
                       void *c, size_t column) {
  (void)row;
  ((uint8_t *)c)[column] = qk_requantize(sum, lane, g->output);
}

static void store_tflite(const struct qk_gemm_args *g, size_t row, qk_lane lane, uint32_t sum,
                         void *c, size_t column) {
  (void)row;
  ((uint8_t *)c)[column] = qk_requantize_tflite(sum, lane, g->output);
}

static void store_sum(const struct qk_gemm_args *g, size_t row, qk_lane lane, uint32_t sum, void *c,
                      size_t column) {
  (void)g, (void)row, (void)lane;
  memcpy(qk_at(c, 4 * column), &sum, 4);
}

static void store_float(const struct qk_gemm_args *g, size_t row, qk_lane lane, uint32_t sum,
                        void *c, size_t column) {
  sum += (uint32_t)g->row_zero_points[row] * qk_lane_int(lane, QK_CHANNEL_WEIGHT_SUM);
  float scale = qk_lane_float(lane, QK_CHANNEL_SCALE) * g->row_scales[row];
  float product = (float)(int32_t)sum * scale;
  float value = product + qk_lane_float(lane, QK_CHANNEL_OFFSET);
  value = (float)qk_clamp(value, g->output->low[0], g->output->high[0]);
  memcpy(qk_at(c, 4 * column), &value, 4);
}

static void gemm(const struct qk_gemm_args *g, bool direct, store_fn store) {
  size_t taps = direct ? 1 : g->taps;
  size_t arrays = store == store_tflite ? (size_t)QK_FIXED_ARRAYS : QK_CHANNEL_ARRAYS;
  for (size_t first = 0; first < g->n; first += NR)
    for (size_t row = 0; row < g->m; row++) {
      uint32_t sums[NR] = {0};
      const int8_t *w = g->weights + first * taps * g->k;
      for (size_t tap = 0; tap < taps; tap++) {
        const uint8_t *a =
            direct ? g->a + row * g->a_stride : g->rows[tap * MR + row] + g->a_offset;
        for (size_t i = 0; i < g->k; i++, w += NR)
          for (size_t n = 0; n < NR; n++) sums[n] += (uint32_t)(int16_t)(a[i] * w[n]);
      }
      uint32_t row_sum = g->row_sums ? (uint32_t)g->row_sums[row] : 0;
      for (size_t n = 0; n < qk_min(NR, g->n - first); n++) {
        qk_lane lane = qk_lane_of(g->channels, arrays, NR, first + n);
        uint32_t sum = sums[n] + qk_lane_int(lane, QK_CHANNEL_BIAS) +
                       row_sum * qk_lane_int(lane, QK_CHANNEL_ZERO_POINT);
        store(g, row, lane, sum, qk_at(g->c, row * g->c_stride), first + n);
      }
    }
}

QK_KERNEL_ABI void qk_gemm_portable(const void *args) { gemm(args, true, store_code); }
QK_KERNEL_ABI void qk_gemm_i32_portable(const void *args) { gemm(args, true, store_sum); }
QK_KERNEL_ABI void qk_gemm_f32_portable(const void *args) { gemm(args, true, store_float); }
QK_KERNEL_ABI void qk_igemm_portable(const void *args) { gemm(args, false, store_code); }
QK_KERNEL_ABI void qk_igemm_i32_portable(const void *args) { gemm(args, false, store_sum); }
QK_KERNEL_ABI void qk_gemm_tflite_portable(const void *args) { gemm(args, true, store_tflite); }
QK_KERNEL_ABI void qk_igemm_tflite_portable(const void *args) { gemm(args, false, store_tflite); }
