/* The kernels that prepare a convolution's input, in plain C. Their vectors are one byte. */
#include "core/common.h"

QK_KERNEL_ABI void qk_flip_portable(const void *args) {
  struct qk_flip_args f = *(const struct qk_flip_args *)args;
  for (size_t i = 0; i < f.size; i++) f.y[i] = f.x[i] ^ (uint8_t)f.mask;
}

QK_KERNEL_ABI void qk_row_sums_portable(const void *args) {
  const struct qk_row_sums_args *r = args;
  for (size_t row = 0; row < r->m; row++) {
    uint32_t sum = 0;
    for (size_t tap = 0; tap < r->taps; tap++) {
      const uint8_t *a = r->rows[tap * r->m + row] + r->a_offset;
      for (size_t i = 0; i <= r->whole; i++) sum += a[i] ^ (uint8_t)r->flip;
    }
    r->sums[row] = (int32_t)sum;
  }
}
