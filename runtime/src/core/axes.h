/* Loops over strided arrays of any rank. */
#ifndef QK_AXES_H
#define QK_AXES_H

#include "core/common.h"
#include "core/steps.h"

/* Where each array is at the index-th turn of a loop over the axes. Its size means nothing. */
static inline qk_axis qk_offsets_at(const qk_axis *axes, size_t rank, size_t index) {
  qk_axis at = {0, 0, 0, 0};
  for (const qk_axis *axis = axes + rank; index && axis-- > axes; index /= axis->size) {
    ptrdiff_t i = (ptrdiff_t)(index % axis->size);
    at.y += i * axis->y, at.x += i * axis->x, at.other += i * axis->other;
  }
  return at;
}

static inline size_t qk_turns(const qk_axis *axes, size_t rank) {
  size_t turns = 1;
  for (size_t i = 0; i < rank; i++) turns *= axes[i].size;
  return turns;
}

#endif
