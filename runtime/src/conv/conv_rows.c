#include "conv/conv_rows.h"

enum {
  MERGE_BELOW_CHANNELS = 32,
  SLACK = 2 * QK_WIDEST_VECTOR,
  MOST_WINDOW_BYTES = 1 << 20,
  BYTES_WORTH_A_COPY = 256, /* starting a copy takes about as long as moving these */
};

/* How many of `count` places from `start` lie before `limit`. */
static size_t before(ptrdiff_t start, size_t count, size_t limit) {
  return start >= (ptrdiff_t)limit ? 0 : qk_min(count, (size_t)((ptrdiff_t)limit - start));
}

void qk_stage(const qk_job *job, const qk_run *run, size_t image, ptrdiff_t top, ptrdiff_t left,
              size_t rows, size_t columns, uint8_t flip, uint8_t *to) {
  const qkern_tensor *x = &job->x;
  const qk_kernel *copy = flip ? job->flip : NULL;
  int padding = (uint8_t)x->zero_point ^ flip;
  size_t row_size = columns * x->channels;
  size_t start = before(left, columns, 0) * x->channels;
  size_t end = before(left, columns, x->width) * x->channels;
  for (size_t i = 0; i < rows; i++, to += row_size) {
    size_t row = (size_t)(top + (ptrdiff_t)i);
    if (row >= x->height || start == end) {
      memset(to, padding, row_size);
      continue;
    }
    size_t pixel = (image * x->height + row) * x->width + (left < 0 ? 0 : (size_t)left);
    struct qk_flip_args args = {qk_at(run->x, pixel * x->channels), to + start, end - start,
                                0x01010101u * flip};
    memset(to, padding, start);
    if (copy)
      qk_call(copy, &args);
    else
      memcpy(args.y, args.x, args.size);
    memset(to + end, padding, row_size - end);
  }
}

qk_runs qk_runs_of(const qkern_conv *conv) {
  const qkern_conv_params *p = &conv->params;
  bool merged = p->groups == 1 && p->in_channels < MERGE_BELOW_CHANNELS && p->kernel_width > 1 &&
                p->dilation_width == 1 && p->stride_width <= p->kernel_width;
  size_t taps = p->kernel_height * (merged ? 1 : p->kernel_width);
  return (qk_runs){taps, conv->depth / taps, merged};
}

bool qk_is_pointwise(const qk_job *job) {
  const qkern_conv_params *p = &job->conv->params;
  return p->kernel_height == 1 && p->kernel_width == 1 && p->stride_height == 1 &&
         p->stride_width == 1 && job->top == 0 && job->left == 0 &&
         job->x.height == job->y.height && job->x.width == job->y.width && qk_job_is_dense(job);
}

static size_t span(size_t outputs, size_t stride, size_t kernel, size_t dilation) {
  return (outputs - 1) * stride + qk_extent(kernel, dilation);
}

qk_reader qk_new_reader(qk_job *job, size_t pixels, size_t unit, bool signed_input, size_t least,
                        size_t *scratch_size) {
  const qkern_conv_params *p = &job->conv->params;
  qk_reader reader = {.job = job, .runs = qk_runs_of(job->conv)};
  qkern_tensor *x = &job->x, *y = &job->y;
  if (qk_is_pointwise(job)) {
    x->width = y->width = qk_job_pixels(job);
    x->batch = x->height = y->batch = y->height = 1;
    job->y_image = job->y_row = y->width * job->y_pixel;
  }
  reader.shape = qk_block_shape(y, pixels, unit);
  reader.flip = (x->dtype == QKERN_INT8) == signed_input ? 0 : 0x80;
  reader.staged = reader.flip || reader.runs.merged || reader.runs.k < least;
  reader.padding_size = qk_max(x->channels, reader.runs.k) + SLACK;
  reader.padding_at = qk_reserve(scratch_size, reader.padding_size);
  if (reader.staged) {
    size_t rows = span(reader.shape.rows, p->stride_height, p->kernel_height, p->dilation_height);
    size_t columns =
        span(reader.shape.columns, p->stride_width, p->kernel_width, p->dilation_width);
    size_t area =
        qk_mul(qk_min(rows, x->height), reader.runs.merged ? columns : qk_min(columns, x->width));
    size_t size = qk_mul(area, reader.shape.images * x->channels);
    /* With a large stride or dilation, a block reads little of the window that it spans. */
    size_t run_size = reader.runs.k * p->groups;
    size_t table_size = qk_mul(reader.runs.taps * run_size, unit);
    size_t runs =
        qk_mul(reader.shape.images * reader.shape.rows * reader.shape.columns, reader.runs.taps);
    size_t most = qk_min(MOST_WINDOW_BYTES, qk_mul(runs, run_size + BYTES_WORTH_A_COPY));
    reader.sparse = size > qk_max(most, table_size) && !qk_is_pointwise(job);
    reader.window_at = qk_reserve(scratch_size, qk_add(reader.sparse ? table_size : size, SLACK));
  }
  return reader;
}

/* Narrows the `count` places from *start to those inside [0, limit), and returns the first. */
static ptrdiff_t clip(ptrdiff_t *start, size_t *count, size_t limit) {
  ptrdiff_t first = *start < 0 ? 0 : *start;
  *count = before(*start, *count, limit) - before(*start, *count, 0);
  *start -= first;
  return first;
}

qk_cursor qk_open_block(const qk_reader *reader, const qk_run *run, size_t n, void *scratch) {
  const qk_job *job = reader->job;
  const qkern_conv_params *p = &job->conv->params;
  const qkern_tensor *x = &job->x;
  qk_block block = qk_nth_block(&job->y, reader->shape, n);
  uint8_t *padding = qk_at(scratch, reader->padding_at);
  memset(padding, (uint8_t)x->zero_point ^ reader->flip, reader->padding_size);
  qk_cursor cursor = {
      .reader = reader,
      .run = run,
      .block = block,
      .window = qk_at(run->x, block.image * x->height * x->width * x->channels),
      .padding = padding,
      .top = job->top + (ptrdiff_t)(block.row * p->stride_height),
      .left = job->left + (ptrdiff_t)(block.column * p->stride_width),
      .height = x->height,
      .width = x->width,
  };
  if (reader->sparse) cursor.runs = qk_at(scratch, reader->window_at);
  if (reader->sparse || !reader->staged) return cursor;

  cursor.height = span(block.rows, p->stride_height, p->kernel_height, p->dilation_height);
  cursor.width = span(block.columns, p->stride_width, p->kernel_width, p->dilation_width);
  ptrdiff_t top = clip(&cursor.top, &cursor.height, x->height), left = cursor.left;
  if (reader->runs.merged)
    cursor.left = 0;
  else
    left = clip(&cursor.left, &cursor.width, x->width);
  uint8_t *window = qk_at(scratch, reader->window_at);
  size_t image_size = cursor.height * cursor.width * x->channels;
  for (size_t i = 0; i < block.images; i++)
    qk_stage(job, run, block.image + i, top, left, cursor.height, cursor.width, reader->flip,
             window + i * image_size);
  memset(window + block.images * image_size, 0, SLACK);
  cursor.window = window;
  return cursor;
}

size_t qk_pixels_in_line(const qk_cursor *c) {
  if (c->image == c->block.images) return 0;
  size_t rows = (c->block.images - c->image) * c->block.rows - c->row;
  return (qk_job_is_dense(c->reader->job) ? rows : 1) * c->block.columns - c->column;
}

char *qk_cursor_output(const qk_cursor *c) {
  return qk_job_output(c->reader->job, c->run, c->block.image + c->image, c->block.row + c->row,
                       c->block.column + c->column);
}

/* Pointers for `count` pixels of the cursor's row. Unsigned coordinates make the padding on both
 * sides fail one comparison. */
static void point_along_row(const qk_cursor *c, size_t count, size_t stride,
                            const uint8_t **restrict table) {
  const qkern_conv_params *p = &c->reader->job->conv->params;
  size_t across = c->reader->runs.merged ? 1 : p->kernel_width, channels = p->in_channels;
  size_t step = p->stride_width, row = (size_t)c->top + c->row * p->stride_height;
  const uint8_t *window = c->window, *padding = c->padding;
  for (size_t i = 0; i < p->kernel_height; i++, row += p->dilation_height) {
    size_t width = row < c->height ? c->width : 0;
    size_t row_start = (c->image * c->height + row) * c->width;
    for (size_t j = 0; j < across; j++, table += stride) {
      size_t column = (size_t)c->left + c->column * step + j * p->dilation_width;
      size_t offset = (row_start + column) * channels;
      for (size_t n = 0; n < count; n++, column += step, offset += step * channels)
        table[n] = column < width ? window + offset : padding;
    }
  }
}

/* The same, to copies of the runs, made at `to`. Returns the end of those. */
static uint8_t *copy_along_row(const qk_cursor *c, size_t count, size_t stride,
                               const uint8_t **table, uint8_t *to) {
  const qk_reader *reader = c->reader;
  const qkern_conv_params *p = &reader->job->conv->params;
  size_t run = reader->runs.merged ? p->kernel_width : 1, across = p->kernel_width / run;
  size_t step = p->stride_width, together = step <= run ? count : 1; /* runs that touch */
  size_t columns = (together - 1) * step + run;
  for (size_t tap = 0; tap < reader->runs.taps; tap++, table += stride) {
    size_t down = c->row * p->stride_height + tap / across * p->dilation_height;
    for (size_t n = 0; n < count; to += columns * p->in_channels) {
      size_t along = (c->column + n) * step + tap % across * p->dilation_width;
      qk_stage(reader->job, c->run, c->block.image + c->image, c->top + (ptrdiff_t)down,
               c->left + (ptrdiff_t)along, 1, columns, reader->flip, to);
      for (size_t i = 0; i < together; i++) table[n++] = to + i * step * p->in_channels;
    }
  }
  return memset(to, 0, SLACK);
}

/* Whether the next `count` pixels lie in one row and read no padding, and then where they start. */
static bool lie_inside(const qk_cursor *c, size_t count, size_t *start) {
  const qkern_conv_params *p = &c->reader->job->conv->params;
  size_t across = c->reader->runs.merged ? 1 : p->kernel_width;
  size_t row = (size_t)c->top + c->row * p->stride_height;
  size_t column = (size_t)c->left + c->column * p->stride_width;
  *start = ((c->image * c->height + row) * c->width + column) * p->in_channels;
  return c->column + count <= c->block.columns && row < c->height && column < c->width &&
         (p->kernel_height - 1) * p->dilation_height < c->height - row &&
         (count - 1) * p->stride_width + (across - 1) * p->dilation_width < c->width - column;
}

static void move_along_row(qk_cursor *c, size_t count) {
  if ((c->column += count) < c->block.columns) return;
  c->column = 0;
  if (++c->row < c->block.rows) return;
  c->row = 0;
  c->image++;
}

size_t qk_take_pointers(qk_cursor *c, size_t count, size_t stride, const uint8_t **table) {
  uint8_t *runs = c->runs;
  size_t start = 0;
  bool movable = !runs && count == stride && lie_inside(c, count, &start);
  if (movable && c->table_pixels == count) {
    move_along_row(c, count);
    return start - c->table_start;
  }
  c->table_start = start;
  c->table_pixels = movable ? count : 0;
  for (size_t done = 0, part; done < count; done += part) {
    part = qk_min(count - done, c->block.columns - c->column);
    if (runs)
      runs = copy_along_row(c, part, stride, table + done, runs);
    else
      point_along_row(c, part, stride, table + done);
    move_along_row(c, part);
  }
  for (size_t tap = 0; count < stride && tap < c->reader->runs.taps; tap++, table += stride)
    for (size_t n = count; n < stride; n++) table[n] = table[count - 1];
  return 0;
}
