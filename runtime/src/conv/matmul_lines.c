#include "conv/matmul_lines.h"

#include "gemm/choices.h"
#include "spatial/move.h"

enum { SLACK = QK_WIDEST_VECTOR }; /* after a copy, for kernels that read past a short line */

qk_line_reader qk_new_line_reader(const qkern_target *target, qkern_dtype dtype, size_t depth,
                                  ptrdiff_t line_step, ptrdiff_t depth_step, qk_line_needs needs,
                                  size_t *scratch_size) {
  qk_line_reader r = {.depth = depth, .most_lines = needs.most_lines, .line_step = line_step};
  r.depth_step = depth > 1 ? depth_step : 1;
  if (needs.has_sums && depth) {
    r.sum = qk_best_kernel(target, QK_ROW_SUMS);
    r.summing = qk_summing(r.sum, 1, depth, needs.is_signed);
    r.table_at = qk_reserve(scratch_size, needs.most_lines * sizeof(void *));
    r.sums_at = qk_reserve(scratch_size, needs.most_lines * sizeof(int32_t));
    needs.least_read = qk_max(needs.least_read, r.sum->block);
  }
  size_t copy_size = needs.most_lines * depth + SLACK;
  if ((dtype == QKERN_INT8) != needs.is_signed) {
    r.flip = qk_best_kernel(target, QK_FLIP);
    r.flipped_at = qk_reserve(scratch_size, copy_size);
  }
  bool stays = r.depth_step == 1 && line_step >= 0 &&
               (r.flip ? (size_t)line_step == depth : depth >= needs.least_read);
  if (!stays) {
    bool transposes = line_step == 1 && r.depth_step > 1;
    r.gather = qk_best_kernel(target, transposes ? QK_TRANSPOSE : QK_COPY_ROWS);
    r.gathered_at = qk_reserve(scratch_size, copy_size);
  }
  return r;
}

static void gather(const qk_line_reader *r, const uint8_t *x, size_t count, uint8_t *y) {
  size_t depth = r->depth;
  if (r->gather->role == QK_TRANSPOSE) {
    size_t step = (size_t)r->depth_step, x_room = (depth - 1) * step + count;
    qk_transpose(r->gather, &(qk_transposition){x, y, depth, count, step, depth, x_room,
                                                count * depth + SLACK});
  } else if (r->depth_step == 1) {
    qk_copy_rows(r->gather,
                 (struct qk_copy_rows_args){x, y, count, depth, r->line_step, (ptrdiff_t)depth});
  } else {
    for (size_t i = 0; i < count; i++)
      qk_copy_rows(r->gather,
                   (struct qk_copy_rows_args){x + (ptrdiff_t)i * r->line_step, y + i * depth, depth,
                                              1, r->depth_step, 1});
  }
}

static qk_lines of_copy(uint8_t *copy, size_t count, size_t depth) {
  memset(copy + count * depth, 0, SLACK);
  return (qk_lines){copy, count, depth};
}

qk_lines qk_read_lines(const qk_line_reader *r, const uint8_t *codes, size_t start, size_t count,
                       void *scratch) {
  qk_lines lines = {codes + (ptrdiff_t)start * r->line_step, count, (size_t)r->line_step};
  if (r->gather) {
    gather(r, lines.first, count, qk_at(scratch, r->gathered_at));
    lines = of_copy(qk_at(scratch, r->gathered_at), count, r->depth);
  }
  if (r->flip) {
    struct qk_flip_args args = {lines.first, qk_at(scratch, r->flipped_at), count * r->depth,
                                0x80808080};
    qk_call(r->flip, &args);
    lines = of_copy(args.y, count, r->depth);
  }
  return lines;
}

const int32_t *qk_sum_lines(const qk_line_reader *r, qk_lines lines, void *scratch) {
  if (!r->sum) return NULL;
  const uint8_t **table = qk_at(scratch, r->table_at);
  for (size_t i = 0; i < lines.count; i++) table[i] = lines.first + i * lines.stride;
  struct qk_row_sums_args args = r->summing;
  args.m = lines.count;
  args.rows = table;
  args.sums = qk_at(scratch, r->sums_at);
  qk_call(r->sum, &args);
  memset(args.sums + lines.count, 0, (r->most_lines - lines.count) * sizeof *args.sums);
  return args.sums;
}
