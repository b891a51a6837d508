/* ---- struct qk_output: how a kernel's results are clamped and stored ---- */
#ifndef QK_LAYOUT_OUTPUT_H
#define QK_LAYOUT_OUTPUT_H

#define QK_FILL(array, value) \
  for (size_t i = 0; i < sizeof(array) / sizeof *(array); i++) (array)[i] = (value)

/* zero_point, min and max are unsigned codes. `flip` is 0x80 for int8 results, and else 0. */
static inline void qk_fill_code_output(struct qk_output *output, uint8_t flip, int32_t zero_point,
                                       uint8_t min, uint8_t max) {
  memset(output, 0, sizeof *output);
  QK_FILL(output->zero_point, (int16_t)zero_point);
  memset(output->min, min, sizeof output->min);
  memset(output->max, max, sizeof output->max);
  memset(output->flip, flip, sizeof output->flip);
  QK_FILL(output->high, 255.0f);
  QK_FILL(output->magic, 12582912.0f); /* 1.5 * 2^23, whose bits are 0x4B400000 */
  QK_FILL(output->magic_less_zero_point, 0x4B400000 - zero_point);
  output->negatives = min < zero_point;
  output->any_int8 = flip && min == 0 && max == 255;
  output->only_saturates = zero_point == 0 && min == 0 && max == 255;
  QK_FILL(output->int8_zero_point, (int16_t)(zero_point - 128));
}

static inline void qk_fill_float_output(struct qk_output *output, float low, float high) {
  memset(output, 0, sizeof *output);
  /* Adding 0 turns -0 into +0, on which ARM's and x86's min and max agree. */
  QK_FILL(output->low, low + 0.0f);
  QK_FILL(output->high, high + 0.0f);
}

#endif
