/* The arg max kernel in plain C. */
#include "core/common.h"

QK_KERNEL_ABI void qk_arg_max_portable(const void *args) {
  const struct qk_arg_max_args *a = args;
  for (size_t column = 0; column < a->columns; column++) {
    int32_t best = -1, winner = 0;
    for (size_t line = 0; line < a->lines; line++) {
      uint8_t code = (uint8_t)(a->x[line * a->stride + column] ^ a->flip);
      if (code > best) best = code, winner = (int32_t)line;
    }
    if (a->index_size == 4)
      ((int32_t *)a->y)[column] = winner;
    else
      ((int64_t *)a->y)[column] = winner;
  }
}
