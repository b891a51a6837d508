#include "spatial/move.h"

enum {
  BLOCK = QK_TRANSPOSE_BLOCK,
  LONG_ROW = 1024, /* from here on the C library's copy is worth its call */
};

void qk_copy_rows(const qk_kernel *kernel, struct qk_copy_rows_args copy) {
  if (!copy.rows || !copy.size) return;
  if (copy.x_stride == (ptrdiff_t)copy.size && copy.y_stride == copy.x_stride) {
    copy.size *= copy.rows;
    copy.rows = 1;
  }
  if (copy.size < LONG_ROW)
    qk_call(kernel, &copy);
  else
    for (ptrdiff_t row = 0; row < (ptrdiff_t)copy.rows; row++)
      memcpy(copy.y + row * copy.y_stride, copy.x + row * copy.x_stride, copy.size);
}

/* Rows past the last one repeat it. */
static void set_rows(struct qk_transpose_args *args, size_t rows, size_t stride) {
  for (size_t i = 0; i < BLOCK; i++) args->row_offsets[i] = qk_min(i, rows - 1) * stride;
}

/* One block, where the kernel would touch bytes that are not ours. */
static void by_way_of_stack(const qk_kernel *kernel, const qk_transposition *t,
                            struct qk_transpose_args args, bool can_read) {
  uint8_t source[BLOCK * BLOCK], result[BLOCK * BLOCK], *y = args.y;
  size_t rows = qk_min(t->rows, kernel->mr);
  if (!can_read) {
    memset(source, 0, sizeof source);
    for (size_t i = 0; i < rows; i++)
      memcpy(source + i * BLOCK, args.x + i * t->x_stride, args.columns);
    args.x = source;
    set_rows(&args, rows, BLOCK);
  }
  args.y = result, args.y_stride = BLOCK, args.blocks = 1;
  qk_call(kernel, &args);
  for (size_t i = 0; i < args.columns; i++) memcpy(y + i * t->y_stride, result + i * BLOCK, rows);
}

/* How many of `count` spans, `step` apart and the first ending at `end`, lie within `room`. */
static size_t within(size_t room, size_t end, size_t step, size_t count) {
  if (end + (count - 1) * step <= room) return count;
  return end > room ? 0 : (room - end) / step + 1;
}

/* `count` blocks in a line, the first at this row and column. */
static void run_blocks(const qk_kernel *kernel, const qk_transposition *t,
                       struct qk_transpose_args *args, size_t row, size_t column, size_t count) {
  size_t from = row * t->x_stride + column, to = column * t->y_stride + row;
  size_t read_end = from + args->row_offsets[BLOCK - 1] + kernel->nr;
  size_t write_end = to + (args->columns - 1) * t->y_stride + kernel->mr;
  size_t readable =
      t->columns >= kernel->nr ? count : within(t->x_room, read_end, args->x_step, count);
  size_t writable =
      t->rows >= kernel->mr ? count : within(t->y_room, write_end, args->y_step, count);
  args->x = t->x + from, args->y = t->y + to, args->blocks = qk_min(readable, writable);
  if (args->blocks) qk_call(kernel, args);
  for (size_t i = args->blocks; i < count; i++) {
    args->x = t->x + from + i * args->x_step, args->y = t->y + to + i * args->y_step;
    by_way_of_stack(kernel, t, *args, i < readable);
  }
}

void qk_transpose(const qk_kernel *kernel, const qk_transposition *t) {
  /* Lines of blocks run along the longer side. A side's last block overlaps its neighbour. */
  size_t height = qk_min(t->rows, kernel->mr), width = qk_min(t->columns, kernel->nr);
  bool across = t->rows < kernel->mr || t->columns / kernel->nr >= t->rows / kernel->mr;
  size_t length = across ? t->columns : t->rows, step = across ? width : height;
  size_t breadth = across ? t->rows : t->columns, line = across ? height : width;
  struct qk_transpose_args args = {.x_step = across ? step : step * t->x_stride,
                                   .y_step = across ? step * t->y_stride : step,
                                   .y_stride = t->y_stride,
                                   .columns = width};
  set_rows(&args, height, t->x_stride);
  for (size_t next = 0; next < breadth; next += line) {
    size_t at = qk_min(next, breadth - line), last = length - step;
    run_blocks(kernel, t, &args, across ? at : 0, across ? 0 : at, length / step);
    if (length % step) run_blocks(kernel, t, &args, across ? at : last, across ? last : at, 1);
  }
}
