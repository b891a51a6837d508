/* Picking pixels from a line: short ones by a shuffle where that reaches, and else one by one. */
#include "spatial/resize.h"

size_t qk_picker_size(size_t count, size_t unit) {
  size_t offsets = qk_mul(count, sizeof(size_t));
  if (unit >= QK_PICKED_TOGETHER) return offsets;
  size_t blocks = qk_divide_up(count * unit, QK_PICKED_TOGETHER);
  return qk_add(offsets, qk_mul(blocks, sizeof(size_t) + QK_PICKED_TOGETHER));
}

/* Whether each block of y comes from so few neighbouring bytes of x that a vector holds them. */
static bool find_choices(const qk_picker *p, size_t x_size, size_t *starts, uint8_t *choices) {
  enum { BLOCK = QK_PICKED_TOGETHER };
  for (size_t pixel = 0, byte = 0; pixel < p->count; choices += BLOCK) {
    size_t sources[BLOCK], count = 0, start = x_size - BLOCK;
    for (; count < BLOCK && pixel < p->count; count++) {
      sources[count] = p->offsets[pixel] + byte;
      start = qk_min(start, sources[count]);
      if (++byte == p->unit) byte = 0, pixel++;
    }
    for (size_t i = 0; i < count; i++) {
      if (sources[i] - start >= BLOCK) return false;
      choices[i] = (uint8_t)(sources[i] - start);
    }
    *starts++ = start;
  }
  return true;
}

qk_picker qk_make_picker(const qkern_target *target, size_t *tables, size_t count, size_t unit,
                         size_t sources) {
  for (size_t i = 0; i < count; i++) tables[i] *= unit;
  qk_picker picker = {qk_best_kernel(target, QK_PICK), count, unit, tables, NULL};
  const qk_kernel *shuffle = qk_best_kernel(target, QK_SHUFFLE);
  if (!shuffle || unit >= QK_PICKED_TOGETHER || sources * unit < QK_PICKED_TOGETHER) return picker;
  size_t *starts = tables + count;
  uint8_t *choices = (uint8_t *)(starts + qk_divide_up(count * unit, QK_PICKED_TOGETHER));
  if (!find_choices(&picker, sources * unit, starts, choices)) return picker;
  return (qk_picker){shuffle, count, unit, starts, choices};
}

void qk_pick(const qk_picker *p, const void *x, void *y, size_t first, size_t count) {
  size_t size = count * p->unit, start = first * p->unit;
  if (p->choices)
    qk_call(p->kernel,
            &(struct qk_shuffle_args){x, y, size, p->offsets + start / QK_PICKED_TOGETHER,
                                      p->choices + start});
  else
    qk_call(p->kernel, &(struct qk_pick_args){x, y, size, p->offsets + first, p->unit});
}
