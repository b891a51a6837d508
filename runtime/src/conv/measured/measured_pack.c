/* Packs a layer's weights for the measured GEMM: [columns / 16][units][4 steps][16 columns][4]. */
#include "conv/measured/measured.h"

enum { LEAST_SHIFT = 32 }; /* keeps a chain's totals far inside 16 bits */

/* The zero points count too, since they fill up the units. */
static uint32_t shift_of(const qkern_conv *conv) {
  uint8_t lowest = 128 - LEAST_SHIFT, highest = 128 + LEAST_SHIFT;
  for (size_t i = 0; i < conv->params.out_channels * conv->depth; i++) {
    uint8_t weight = (uint8_t)conv->weights[i] ^ 0x80;
    lowest = weight < lowest ? weight : lowest, highest = weight > highest ? weight : highest;
  }
  size_t shift = qk_max(128u - lowest, highest - 128u);
  for (size_t c = 0; c < conv->params.out_channels; c++) {
    int32_t zero_point = conv->channels[c].zero_point;
    shift = qk_max(shift, (size_t)(zero_point < 0 ? -zero_point : zero_point));
  }
  return (uint32_t)shift;
}

static void pack_filter(const qk_filter *filter, uint8_t shift, uint8_t *to) {
  for (size_t tap = 0; tap < filter->taps; tap++)
    for (size_t done = 0; done < filter->k; done += QK_UNIT) {
      const int8_t *from = filter->weights + tap * filter->k + done;
      size_t count = qk_min(QK_UNIT, filter->k - done);
      uint8_t unit[QK_UNIT];
      if (count == QK_UNIT) {
        memcpy(unit, from, QK_UNIT);
      } else { /* the kernel steps back, unless the run is so short that it was staged */
        memset(unit, filter->zero_point, QK_UNIT);
        memcpy(unit + (done ? QK_UNIT - count : 0), from, count);
      }
      for (size_t i = 0; i < QK_UNIT; i++) unit[i] = (uint8_t)(unit[i] + shift);
      for (size_t i = 0; i < QK_UNIT; i += 4, to += 4 * QK_MEASURED_COLUMNS)
        memcpy(to, unit + i, 4);
    }
}

qkern_status qk_measured_pack(const qkern_conv *conv, qk_packed **result) {
  qk_runs runs = qk_runs_of(conv);
  size_t units = runs.taps * qk_divide_up(runs.k, QK_UNIT), outputs = conv->params.out_channels;
  size_t block_size = units * QK_UNIT * QK_MEASURED_COLUMNS, size = sizeof(qk_measured_weights);
  size_t blocks = qk_divide_up(outputs, QK_MEASURED_COLUMNS);
  size_t blocks_at = qk_reserve(&size, qk_mul(blocks, block_size));
  qk_measured_weights *packed = qk_allocate(size);
  if (!packed) return qk_no_memory();
  uint8_t *to = qk_at(packed, blocks_at);
  *packed = (qk_measured_weights){
      {.groups = 1, .nr = QK_MEASURED_COLUMNS}, units, block_size, shift_of(conv), to};
  memset(to + (blocks - 1) * block_size, (int)packed->shift, block_size);
  for (size_t c = 0; c < outputs; c++) {
    qk_filter filter = qk_filter_of(conv, c, runs.k);
    pack_filter(&filter, (uint8_t)packed->shift,
                to + c / QK_MEASURED_COLUMNS * block_size + c % QK_MEASURED_COLUMNS * 4);
  }
  *result = &packed->head;
  return QKERN_OK;
}
