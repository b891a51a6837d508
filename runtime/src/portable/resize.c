/* The kernels of resizing in plain C. Their blocks are one element. */
#include "portable/blend_floats.h"

QK_KERNEL_ABI void qk_pick_portable(const void *args) {
  struct qk_pick_args p = *(const struct qk_pick_args *)args;
  if (p.unit == 1)
    for (size_t i = 0; i < p.size; i++) p.y[i] = p.x[p.offsets[i]];
  else
    for (size_t at = 0; at < p.size; at += p.unit) memcpy(p.y + at, p.x + *p.offsets++, p.unit);
}

QK_KERNEL_ABI void qk_blend_across_portable(const void *args) {
  struct qk_blend_across_args b = *(const struct qk_blend_across_args *)args;
  int flip = b.is_signed ? 0x80 : 0;
  for (size_t i = 0; i < b.size; i++)
    b.y[i] = (int16_t)(((b.left[i] ^ flip) - flip) * b.weights[2 * i] +
                       ((b.right[i] ^ flip) - flip) * b.weights[2 * i + 1]);
}

static inline void blend_down(uint8_t *restrict y, size_t size, const int16_t *const *lines,
                              const uint32_t *weights, size_t count, int bits) {
  for (size_t i = 0; i < size; i++) {
    int32_t sum = 0;
    for (size_t line = 0; line < count; line++) sum += lines[line][i] * (int16_t)weights[line];
    y[i] = (uint8_t)((sum - (sum < 0) + (1 << (bits - 1))) >> bits);
  }
}

QK_KERNEL_ABI void qk_blend_down_portable(const void *args) {
  const struct qk_blend_down_args *b = args;
  blend_down(b->y, b->size, b->lines, b->weights, 2, 8);
}

QK_KERNEL_ABI void qk_blend_down_wide_portable(const void *args) {
  const struct qk_blend_down_wide_args *b = args;
  blend_down(b->y, b->size, b->lines, b->weights, 4, 20);
}

QK_KERNEL_ABI void qk_blend_floats_portable(const void *args) {
  struct qk_blend_floats_args b = *(const struct qk_blend_floats_args *)args;
  for (size_t i = 0; i < b.size; i++) b.y[i] = (uint8_t)(qk_blended_float(&b, i) + 0.5f);
}
