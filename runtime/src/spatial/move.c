#include "spatial/move.h"

#include "core/parallel.h"
#include "core/tensor.h"

enum {
  BLOCK = 16,       /* no side of a kernel's block is longer */
  LONG_ROW = 1024,  /* from here on the C library's copy is worth its call */
  TASK_BYTES = 8192 /* a tile and its image fit the first cache together */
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

typedef struct {
  const qkern_tensor *x, *y;
  const qk_kernel *kernel;
  size_t tile_rows, tile_columns, row_tiles, column_tiles;
} transposing;

static void transpose_tile(const void *argument, size_t index, void *scratch) {
  (void)scratch;
  const transposing *job = argument;
  size_t rows = job->x->height, columns = job->x->width, size = job->x->channels;
  size_t row = index % job->row_tiles * job->tile_rows, rest = index / job->row_tiles;
  size_t column = rest % job->column_tiles * job->tile_columns;
  size_t image = rest / job->column_tiles * rows * columns;
  size_t from = (image + row * columns + column) * size, to = (image + column * rows + row) * size;
  qk_transposition t = {.x = qk_at(job->x->data, from),
                        .y = qk_at(job->y->data, to),
                        .rows = qk_min(job->tile_rows, rows - row),
                        .columns = qk_min(job->tile_columns, columns - column),
                        .x_stride = columns * size,
                        .y_stride = rows * size,
                        .x_room = qk_elements(job->x) - from};
  t.y_room = t.rows == rows ? t.columns * rows : 0;
  if (size == 1)
    qk_transpose(job->kernel, &t);
  else
    for (size_t i = 0; i < t.columns; i++)
      qk_copy_rows(job->kernel,
                   (struct qk_copy_rows_args){t.x + i * size, t.y + i * t.y_stride, t.rows, size,
                                              (ptrdiff_t)t.x_stride, (ptrdiff_t)size});
}

qkern_status qkern_transpose(const qkern_context *context, const qkern_tensor *x,
                             const qkern_tensor *y) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_transpose(context, x, y));
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_codes("y", y));
  QK_REQUIRE(y->dtype == x->dtype, "y must have the dtype of x");
  qkern_tensor expected = *x;
  expected.height = x->width, expected.width = x->height;
  QK_TRY(qk_check_shape("y", y, &expected));
  if (!qk_elements(x)) return QKERN_OK;

  qk_role role = x->channels == 1 ? QK_TRANSPOSE : QK_COPY_ROWS;
  transposing job = {.x = x, .y = y, .kernel = qk_best_kernel(qk_target(context), role)};
  size_t cells = TASK_BYTES / x->channels, rows = qk_max(64, cells / x->width);
  job.tile_rows = qk_min(x->height, qk_round_up(qk_even_part(x->height, rows), BLOCK));
  job.tile_columns = qk_round_up(qk_even_part(x->width, cells / job.tile_rows), BLOCK);
  job.row_tiles = qk_divide_up(x->height, job.tile_rows);
  job.column_tiles = qk_divide_up(x->width, job.tile_columns);
  return qk_parallel(context, qk_workers(context, (double)qk_elements(x) / 6),
                     x->batch * job.row_tiles * job.column_tiles, 0, transpose_tile, &job);
}
