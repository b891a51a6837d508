#include "spatial/resize.h"

size_t qk_picker_size(size_t count, size_t unit) {
  size_t offsets = qk_mul(count, sizeof(size_t));
  if (unit >= QK_PICKED_TOGETHER) return offsets;
  size_t blocks = qk_divide_up(count * unit, QK_PICKED_TOGETHER);
  return qk_add(offsets, qk_mul(blocks, sizeof(size_t) + QK_PICKED_TOGETHER));
}

qk_picker qk_make_picker(const qkern_target *target, size_t *tables, size_t count, size_t unit,
                         size_t sources) {
  (void)sources;
  for (size_t i = 0; i < count; i++) tables[i] *= unit;
  return (qk_picker){qk_best_kernel(target, QK_PICK), count, unit, tables, NULL};
}

void qk_pick(const qk_picker *p, const void *x, void *y, size_t first, size_t count) {
  qk_call(p->kernel, &(struct qk_pick_args){x, y, count * p->unit, p->offsets + first, p->unit});
}
