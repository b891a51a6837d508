/* Measures a tile of rows, and turns its outliers into repairs.
 *
 *   | staged units | heads of their chains | repairs |
 */
#include "conv/measured/measured.h"

enum { HALF = QK_MEASURED_ROWS / 2, STEPS = QK_UNIT / 4, HEAD_SIZE = 32 };

/* What the kernel writes for a unit that has outliers. Rows i and i + HALF share a vector. */
typedef struct {
  uint32_t unit;
  uint8_t kept[HALF + 1]; /* a bit for each quad that stayed in the chain */
  int8_t codes[HALF][2 * STEPS][4];
} outliers;

typedef struct {
  uint32_t weights_at, sums_at; /* in bytes */
  int16_t even[2], odd[2];
} repair;

typedef struct {
  char *heads;
  const outliers *outliers;
  int32_t row_sums[2][HALF + 1];
} ends;

size_t qk_largest_tile(const qk_measured_weights *w) {
  size_t each = QK_MEASURED_ROWS * (QK_UNIT + STEPS * sizeof(repair)) + 2 * HEAD_SIZE;
  return w->units * each + HEAD_SIZE;
}

size_t qk_outliers_size(const qk_measured_weights *w) { return w->units * sizeof(outliers); }

static repair *add_repairs(const outliers *found, const uint32_t *centers, repair *to,
                           qk_measured_tile *tile) {
  for (uint32_t vector = 0; vector < HALF; vector++)
    for (uint32_t taken = found->kept[vector] ^ 0xFFu; taken; taken &= taken - 1) {
      uint32_t bit = taken & (0 - taken); /* the lowest; the next line finds its number */
      uint32_t quad = (bit & 0xAA ? 1u : 0) | (bit & 0xCC ? 2u : 0) | (bit & 0xF0 ? 4u : 0);
      uint32_t row = vector + quad / STEPS * HALF, step = found->unit * STEPS + quad % STEPS;
      int16_t codes[4];
      for (size_t i = 0; i < 4; i++) {
        codes[i] = (int16_t)(found->codes[vector][quad][i] - (int8_t)centers[row]);
        tile->row_sums[row] += codes[i];
      }
      *to++ = (repair){4 * QK_MEASURED_COLUMNS * step,
                       4 * QK_MEASURED_COLUMNS * row,
                       {codes[0], codes[2]},
                       {codes[1], codes[3]}};
    }
  return to;
}

char *qk_measure_tile(const qk_kernel *measure, const qk_measured_weights *w,
                      struct qk_measure_args *args, char *to, qk_measured_tile *tile) {
  ends end;
  tile->staged = args->staged = to;
  tile->heads = args->heads = to + w->units * QK_MEASURED_ROWS * QK_UNIT;
  args->ends = &end;
  qk_call(measure, args);
  for (size_t i = 0; i < 2; i++) memcpy(tile->row_sums + i * HALF, end.row_sums[i], 4 * HALF);
  repair *first = (repair *)end.heads, *next = first;
  for (const outliers *found = args->outliers; found < end.outliers; found++)
    next = add_repairs(found, args->centers, next, tile);
  tile->repairs = end.heads, tile->repair_count = (size_t)(next - first);
  return end.heads + qk_round_up(tile->repair_count * sizeof(repair), HEAD_SIZE);
}
