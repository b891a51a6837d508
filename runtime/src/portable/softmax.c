/* The softmax kernels in plain C. */
#include "portable/softmax_math.h"

QK_KERNEL_ABI void qk_softmax_portable(const void *args) {
  const struct qk_softmax_args *s = args;
  size_t depth = s->joined ? s->joined : s->lines, stride = s->joined ? 1 : s->stride;
  for (size_t column = 0; column < (s->joined ? 1 : s->columns); column++)
    qk_softmax_column(s->x + column, s->y + column, depth, stride, s->powers, (uint8_t)s->flip, 1);
}

QK_KERNEL_ABI void qk_sum_entries_portable(const void *args) {
  const struct qk_sum_entries_args *s = args;
  uint32_t sum = 0;
  for (size_t i = 0; i < s->size; i++) sum += s->table[s->x[i] ^ s->flip];
  *s->sum = sum;
}
