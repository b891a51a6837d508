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

static void copy_codes(const qk_job *job, const uint8_t *from, size_t size, uint8_t flip,
                       uint8_t *to) {
  if (flip)
    qk_call(job->flip, &(struct qk_flip_args){from, to, size, 0x01010101u * flip});
  else
    memcpy(to, from, size);
}

void qk_stage(const qk_job *job, const qk_run *run, size_t image, ptrdiff_t top, ptrdiff_t left,
              size_t rows, size_t columns, uint8_t flip, uint8_t *to) {
  const qkern_tensor *x = &job->x;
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
    memset(to, padding, start);
    copy_codes(job, qk_at(run->x, pixel * x->channels), end - start, flip, to + start);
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

qk_reader qk_new_reader(qk_job *job, qk_split *split, size_t pixels, size_t unit, bool signed_input,
                        size_t least, size_t *scratch_size) {
  const qkern_conv_params *p = &job->conv->params;
  qk_reader reader = {.job = job, .runs = qk_runs_of(job->conv)};
  qkern_tensor *x = &job->x, *y = &job->y;
  if (qk_is_pointwise(job)) qk_flatten(job);
  reader.shape = qk_block_shape(y, qk_pixels_for(split->pixel_ways, y, pixels, unit), unit);
  split->blocks = qk_block_count(y, reader.shape);
  reader.flip = (x->dtype == QKERN_INT8) == signed_input ? 0 : 0x80;
  reader.staged = reader.flip || reader.runs.merged || reader.runs.k < least;
  reader.padding_size = qk_is_pointwise(job) ? 0 : qk_max(x->channels, reader.runs.k) + SLACK;
  reader.padding_at = qk_reserve(scratch_size, reader.padding_size);
  reader.table_size = qk_mul(reader.runs.taps, unit);
  reader.tables_at = qk_reserve(scratch_size, qk_mul(reader.table_size, 2 * sizeof(void *)));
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

const uint8_t *qk_open_pixels(const qk_reader *reader, const qk_run *run, size_t first,
                              size_t count, void *scratch) {
  size_t channels = reader->job->x.channels;
  const uint8_t *codes = qk_at(run->x, first * channels);
  if (!reader->staged) return codes;
  uint8_t *window = qk_at(scratch, reader->window_at);
  copy_codes(reader->job, codes, count * channels, reader->flip, window);
  memset(window + count * channels, 0, SLACK);
  return window;
}

/* Narrows the `count` places from *start to those inside [0, limit), and returns the first. */
static ptrdiff_t clip(ptrdiff_t *start, size_t *count, size_t limit) {
  ptrdiff_t first = *start < 0 ? 0 : *start;
  *count = before(*start, *count, limit) - before(*start, *count, 0);
  *start -= first;
  return first;
}

/* It touches no memory. A staged block's window starts at *top and *left in x. */
static qk_cursor cursor_at(const qk_reader *reader, size_t n, void *scratch, ptrdiff_t *top,
                           ptrdiff_t *left) {
  const qk_job *job = reader->job;
  const qkern_conv_params *p = &job->conv->params;
  const qkern_tensor *x = &job->x;
  qk_block block = qk_nth_block(&job->y, reader->shape, n);
  qk_cursor cursor = {
      .reader = reader,
      .block = block,
      .padding = qk_at(scratch, reader->padding_at),
      .tables = qk_at(scratch, reader->tables_at),
      .top = job->top + (ptrdiff_t)(block.row * p->stride_height),
      .left = job->left + (ptrdiff_t)(block.column * p->stride_width),
      .height = x->height,
      .width = x->width,
  };
  if (reader->sparse) cursor.runs = qk_at(scratch, reader->window_at);
  if (reader->sparse || !reader->staged) return cursor;

  cursor.window = qk_at(scratch, reader->window_at);
  cursor.height = span(block.rows, p->stride_height, p->kernel_height, p->dilation_height);
  cursor.width = span(block.columns, p->stride_width, p->kernel_width, p->dilation_width);
  *top = clip(&cursor.top, &cursor.height, x->height), *left = cursor.left;
  if (reader->runs.merged)
    cursor.left = 0;
  else
    *left = clip(&cursor.left, &cursor.width, x->width);
  return cursor;
}

qk_cursor qk_open_block(const qk_reader *reader, const qk_run *run, size_t n, void *scratch) {
  const qkern_tensor *x = &reader->job->x;
  ptrdiff_t top = 0, left = 0;
  qk_cursor cursor = cursor_at(reader, n, scratch, &top, &left);
  cursor.run = run;
  if (reader->padding_size)
    memset(qk_at(scratch, reader->padding_at), (uint8_t)x->zero_point ^ reader->flip,
           reader->padding_size);
  if (!cursor.window) {
    cursor.window = qk_at(run->x, cursor.block.image * x->height * x->width * x->channels);
    return cursor;
  }
  uint8_t *window = qk_at(scratch, reader->window_at);
  size_t image_size = cursor.height * cursor.width * x->channels;
  for (size_t i = 0; i < cursor.block.images; i++, window += image_size)
    qk_stage(reader->job, run, cursor.block.image + i, top, left, cursor.height, cursor.width,
             reader->flip, window);
  memset(window, 0, SLACK);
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
  const size_t across = c->reader->runs.merged ? 1 : p->kernel_width, channels = p->in_channels;
  const size_t step = p->stride_width, apart = p->dilation_width, down = p->dilation_height;
  const size_t step_size = step * channels, apart_size = apart * channels;
  const size_t down_size = down * c->width * channels, left = (size_t)c->left + c->column * step;
  const uint8_t *const window = c->window, *const padding = c->padding;
  size_t row = (size_t)c->top + c->row * p->stride_height;
  size_t row_start = ((c->image * c->height + row) * c->width + left) * channels;
  for (size_t i = p->kernel_height; i; i--, row += down, row_start += down_size) {
    size_t width = row < c->height ? c->width : 0, first = left, start = row_start;
    for (size_t j = across; j; j--, table += stride, first += apart, start += apart_size) {
      size_t column = first, offset = start;
      /* A loop that ends so is not vectorised, which would take longer to start than this runs. */
      for (const uint8_t **to = table; column != first + count * step;
           column += step, offset += step_size)
        *to++ = column < width ? window + offset : padding;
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

/* How many pixels from the cursor on lie in its row and read no padding, and where they start. */
static size_t pixels_inside(const qk_cursor *c, size_t *start) {
  const qkern_conv_params *p = &c->reader->job->conv->params;
  size_t reach = c->reader->runs.merged ? 0 : (p->kernel_width - 1) * p->dilation_width;
  size_t row = (size_t)c->top + c->row * p->stride_height;
  size_t column = (size_t)c->left + c->column * p->stride_width;
  *start = ((c->image * c->height + row) * c->width + column) * p->in_channels;
  if (row >= c->height || (p->kernel_height - 1) * p->dilation_height >= c->height - row ||
      column >= c->width || reach >= c->width - column)
    return 0;
  size_t in_row = c->block.columns - c->column, room = c->width - column - reach - 1;
  return (in_row - 1) * p->stride_width <= room ? in_row : room / p->stride_width + 1;
}

static void move_along_row(qk_cursor *c, size_t count) {
  if ((c->column += count) < c->block.columns) return;
  c->column = 0;
  if (++c->row < c->block.rows) return;
  c->row = 0;
  c->image++;
}

static void write_table(qk_cursor *c, size_t count, size_t stride, const uint8_t **table) {
  uint8_t *runs = c->runs;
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
}

qk_pointers qk_take_pointers(qk_cursor *c, size_t count, size_t stride, bool many) {
  bool is_one_row = count == stride && count <= c->block.columns - c->column;
  size_t start = 0, inside = is_one_row && !c->runs ? pixels_inside(c, &start) : 0;
  if (inside < count) {
    write_table(c, count, stride, c->tables + c->reader->table_size);
    return (qk_pointers){.table = c->tables + c->reader->table_size, .tiles = 1};
  }
  if (c->table_pixels != count) {
    point_along_row(c, count, stride, c->tables);
    c->table_start = start, c->table_pixels = count;
  }
  const qkern_conv_params *p = &c->reader->job->conv->params;
  size_t tiles = 1; /* counting them takes less time than a division, or than their own work */
  for (size_t taken = 2 * count; many && taken <= inside; taken += count) tiles++;
  move_along_row(c, tiles * count);
  return (qk_pointers){c->tables, start - c->table_start, tiles,
                       count * p->stride_width * p->in_channels, 0};
}

/* The pointers are into an imagined scratch that starts where they do. */
qkern_status qk_keep_pointers(const qk_reader *reader, size_t blocks, size_t unit, qk_plan *owner,
                              const qk_kept_pointers **kept) {
  size_t size = sizeof(qk_plan), kept_at = qk_reserve(&size, blocks * sizeof **kept);
  size_t pointers = qk_job_pixels(reader->job) / unit * reader->table_size;
  size_t tables_at = qk_reserve(&size, pointers * sizeof(void *));
  qk_plan *holder;
  if (!qk_new_plan(size, &holder)) return qk_no_memory();
  qk_kept_pointers *each = qk_at(holder, kept_at);
  const uint8_t **tables = qk_at(holder, tables_at);
  for (size_t n = 0; n < blocks; tables += each[n++].tiles * reader->table_size) {
    ptrdiff_t top, left;
    qk_cursor c = cursor_at(reader, n, tables, &top, &left);
    size_t tiles = qk_pixels_in_line(&c) / unit;
    for (size_t i = 0; i < tiles; i++) write_table(&c, unit, unit, tables + i * reader->table_size);
    each[n] = (qk_kept_pointers){tables, tiles, c.image, c.row, c.column};
  }
  *kept = each;
  return qk_adopt(owner, &holder, QKERN_OK);
}

qk_pointers qk_take_kept_pointers(qk_cursor *c, const qk_kept_pointers *kept, const void *scratch) {
  c->image = kept->image, c->row = kept->row, c->column = kept->column;
  size_t offset = (uintptr_t)scratch - (uintptr_t)kept->tables;
  return (qk_pointers){kept->tables, offset, kept->tiles, 0, c->reader->table_size};
}
