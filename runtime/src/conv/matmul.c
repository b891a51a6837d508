/* A product is a linear layer whose weights come with each run. A task packs some columns of b, as
 * the GEMM kernels take filters, and multiplies some rows of a by them. A thin product is
 * not worth packing, and has kernels of its own for its sums. */
#include "conv/matmul.h"

#include <math.h>

#include "conv/matmul_lines.h"
#include "conv/matmul_thin.h"
#include "conv/requantize.h"
#include "core/axes.h"
#include "gemm/choices.h"

enum {
  PACKED_BYTES_IN_CACHE = 128 << 10, /* a task rereads these for every tile, so they stay in L2 */
  ROW_BYTES_IN_CACHE = 8 << 10,
  MOST_TILES_AT_A_TIME = 16,
  ROWS_WORTH_PACKING = 64, /* multiplying this many takes about as long as packing for them */
  TASKS_PER_WORKER = 4,
  MOST_THIN_ROWS = 4,
  MOST_THIN_COLUMNS = 4096, /* in a task, whose sums stay in the first cache */
};

typedef struct {
  qk_plan head;
  /* Planning cannot know the columns, so it rounds them all as this layer's one channel, which is
   * the heaviest that a column can be. */
  qkern_conv layer;
  qk_channel channel;
  qk_job job;
  /* One block, whose biases lack what depends on the columns. */
  qk_epilogue epilogue;
  const qk_kernel *kernel, *one_row_kernel;
  qk_line_reader a, b;
  qk_thin_product thin;
  qk_axis rows, columns;
  size_t part_rows, part_columns, row_parts, column_parts; /* a task takes one of each */
  size_t packed_block_size, packed_at, channels_at, sums_at;
  size_t rank;
  qk_axis batches[];
} matmul_plan;

/* ---- Running ---- */

/* Fills one block of packed weights, and its channel block. */
static void pack_block(const matmul_plan *p, qk_lines columns, const int32_t *sums, int8_t *packed,
                       char *channels) {
  qk_layout layout = qk_layout_of(p->kernel);
  size_t depth = p->b.depth;
  int32_t zero_point = p->channel.zero_point;
  if (columns.count < layout.nr || depth % layout.kr || !depth)
    memset(packed, 0, p->packed_block_size);
  memcpy(channels, p->epilogue.blocks, p->epilogue.block_size);
  qk_lane_values values = {.x_zero = qk_unsigned_zero(&p->job.x), .center = qk_center_of(&layout)};
  for (size_t n = 0; n < columns.count; n++) {
    qk_filter filter = {(const int8_t *)columns.first + n * columns.stride, 1, depth, zero_point};
    qk_pack_gemm_filter(&layout, &filter, packed, n);
    if (sums) values.weight_sum = (uint32_t)(sums[n] - (int32_t)depth * (zero_point + 128));
    values.surplus = qk_gemm_surplus(&layout, &filter);
    qk_add_to_bias(channels, layout.nr, qk_lane_of_channel(&layout, n), qk_corrected_bias(&values));
  }
}

static void pack(const matmul_plan *p, const uint8_t *b, size_t start, size_t count,
                 void *scratch) {
  size_t nr = p->kernel->nr;
  for (size_t block = 0; block * nr < count; block++) {
    qk_lines columns =
        qk_read_lines(&p->b, b, start + block * nr, qk_min(nr, count - block * nr), scratch);
    pack_block(p, columns, qk_sum_lines(&p->b, columns, scratch),
               qk_at(scratch, p->packed_at + block * p->packed_block_size),
               qk_at(scratch, p->channels_at + block * p->epilogue.block_size));
  }
}

/* For a multiplier that the kernels cannot take: they give the tile's sums, which are scaled here.
 */
static void finish_in_c(const matmul_plan *p, const qk_kernel *kernel, struct qk_gemm_args args,
                        int32_t *sums) {
  uint8_t *y = args.c;
  args.c = sums, args.c_stride = args.n * sizeof *sums;
  qk_call(kernel, &args);
  qk_job tile = p->job;
  tile.y.batch = tile.y.channels = 1, tile.y.height = args.m, tile.y.width = args.n;
  qk_requantizer_of(&tile)->scale_sums(&tile, 0, sums);
  for (size_t row = 0; row < args.m; row++)
    for (size_t n = 0; n < args.n; n++)
      y[row * (size_t)p->rows.y + n] = qk_code_of(*sums++, args.output);
}

static void multiply(const matmul_plan *p, qk_lines rows, size_t columns, char *y, void *scratch) {
  const int32_t *row_sums = qk_sum_lines(&p->a, rows, scratch);
  struct qk_gemm_args args = {
      .n = columns,
      .k = qk_max(p->a.depth, p->kernel->kr),
      .a_stride = rows.stride,
      .taps = 1,
      .weights = qk_at(scratch, p->packed_at),
      .channels = qk_at(scratch, p->channels_at),
      .output = &p->epilogue.output,
      .c_stride = (size_t)p->rows.y,
  };
  for (size_t row = 0; row < rows.count; row += args.m) {
    bool thin = p->one_row_kernel && qk_is_thin(rows.count - row, p->kernel);
    const qk_kernel *kernel = thin ? p->one_row_kernel : p->kernel;
    args.m = qk_min(kernel->mr, rows.count - row);
    args.a = rows.first + row * rows.stride;
    args.row_sums = row_sums ? row_sums + row : NULL;
    args.c = y + row * args.c_stride;
    if (p->epilogue.finish_in_c)
      finish_in_c(p, kernel, args, qk_at(scratch, p->sums_at));
    else
      qk_call(kernel, &args);
  }
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const matmul_plan *p = plan;
  size_t row = qk_take_digit(&task, p->row_parts) * p->part_rows;
  size_t column = qk_take_digit(&task, p->column_parts) * p->part_columns;
  size_t end = qk_min(row + p->part_rows, p->rows.size);
  size_t columns = qk_min(p->part_columns, p->columns.size - column);
  qk_axis at = qk_offsets_at(p->batches, p->rank, task);
  /* Operands of no depth have no memory, and any address will do. */
  const uint8_t *a = p->a.depth ? (const uint8_t *)run->x + at.x : scratch;
  const uint8_t *b = p->a.depth ? (const uint8_t *)run->other + at.other : scratch;
  char *y = (char *)run->y + at.y + column * qk_element_size(p->job.y.dtype);
  pack(p, b, column, columns, scratch);
  for (size_t count; row < end; row += count) {
    count = qk_min(p->a.most_lines, end - row);
    multiply(p, qk_read_lines(&p->a, a, row, count, scratch), columns, y + row * (size_t)p->rows.y,
             scratch);
  }
}

/* A GEMM of zeros rounds the sums, which it is given as its biases. */
static void round_sums(const matmul_plan *p, const int32_t *sums, size_t count, char *y,
                       void *scratch) {
  const qk_epilogue *e = &p->epilogue;
  qk_layout layout = e->layout;
  char *channels = qk_at(scratch, p->channels_at);
  for (size_t first = 0; first < count; first += layout.nr, channels += e->block_size) {
    memcpy(channels, e->blocks, e->block_size);
    for (size_t n = 0, end = qk_min(layout.nr, count - first); n < end; n++)
      qk_add_to_bias(channels, layout.nr, qk_lane_of_channel(&layout, n),
                     (uint32_t)sums[first + n]);
  }
  uint8_t *zeros = qk_at(scratch, p->packed_at);
  memset(zeros, 0, p->part_columns * layout.kr);
  multiply(p, (qk_lines){zeros, 1, 0}, count, y, scratch);
}

static void run_thin_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const matmul_plan *p = plan;
  ptrdiff_t row = (ptrdiff_t)qk_take_digit(&task, p->rows.size);
  ptrdiff_t column = (ptrdiff_t)(qk_take_digit(&task, p->column_parts) * p->part_columns);
  size_t count = qk_min(p->part_columns, p->columns.size - (size_t)column);
  qk_axis at = qk_offsets_at(p->batches, p->rank, task);
  int32_t *sums = qk_at(scratch, p->sums_at);
  qk_sum_thin(&p->thin, (const uint8_t *)run->x + at.x + row * p->rows.x + column * p->columns.x,
              (const uint8_t *)run->other + at.other + column * p->columns.other, count, sums);
  char *y = (char *)run->y + at.y + row * p->rows.y + column * p->columns.y;
  if (p->job.y.dtype == QKERN_INT32)
    memcpy(y, sums, count * sizeof *sums);
  else
    round_sums(p, sums, count, y, scratch);
}

/* ---- Planning ---- */

static qkern_status check(const qk_operands *o, const qk_matmul_step *s) {
  QK_REQUIRE(!s->flags || s->flags == QKERN_ONNX_MULTIPLIER || s->flags == QKERN_TFLITE_ROUNDING,
             "flags is %#x; it must be 0, QKERN_ONNX_MULTIPLIER or QKERN_TFLITE_ROUNDING",
             (unsigned)s->flags);
  QK_TRY(qk_check_description("a", o->x));
  QK_TRY(qk_check_description("b", o->other));
  QK_TRY(qk_check_description("y", o->y));
  QK_REQUIRE(qk_is_code(o->x->dtype) && qk_is_code(o->other->dtype),
             "a and b must be uint8 or int8");
  QK_REQUIRE(o->y->dtype != QKERN_FLOAT32, "y must be uint8, int8 or int32");
  QK_REQUIRE(s->bounds.min <= s->bounds.max, "the activation's range, %g to %g, is empty",
             (double)s->bounds.min, (double)s->bounds.max);
  QK_REQUIRE(s->depth.size <= QK_DEEPEST_PRODUCT,
             "the sum of %zu products could overflow int32: the limit is %d; split the operands",
             s->depth.size, QK_DEEPEST_PRODUCT);
  return QKERN_OK;
}

/* Batches that share a matrix of b become more rows, if they can, so that it is packed once. */
static void take_axes(matmul_plan *p, const qk_matmul_step *s) {
  p->rows = s->rows, p->columns = s->columns;
  for (size_t i = 0; i < s->rank; i++)
    if (s->batches[i].size > 1) p->batches[p->rank++] = s->batches[i];
  for (; p->rank && !p->batches[p->rank - 1].other; p->rank--) {
    qk_axis batch = p->batches[p->rank - 1];
    ptrdiff_t rows = (ptrdiff_t)p->rows.size;
    if (rows == 1)
      p->rows = batch;
    else if (batch.x == rows * p->rows.x && batch.y == rows * p->rows.y)
      p->rows.size *= batch.size;
    else
      break;
  }
  if (!s->depth.size) p->rows.x = p->columns.other = 0;
}

/* With one column, the rows or else the batches take the place of the columns. */
static void prefer_thin(matmul_plan *p, const qkern_target *target, const qk_operands *o) {
  const qk_matmul_step *s = o->params;
  const qk_axis one = {1, 0, 0, 0};
  qk_axis rows = p->rows, columns = p->columns;
  size_t rank = p->rank;
  rows.other = columns.x = 0;
  if (columns.size == 1) columns = rows, rows = one;
  if (columns.size == 1 && rank) columns = p->batches[--rank];
  bool is_dense = columns.size == 1 || columns.y == (ptrdiff_t)qk_element_size(o->y->dtype);
  if (rows.size > MOST_THIN_ROWS || !is_dense) return;
  p->thin = qk_plan_thin(target, o, columns, s->depth);
  if (p->thin.kernel) p->rows = rows, p->columns = columns, p->rank = rank;
}

static void describe_layer(matmul_plan *p, const qk_operands *o, const qk_matmul_step *s) {
  uint32_t zero = (uint32_t)qk_unsigned_zero(o->other), depth = (uint32_t)s->depth.size;
  p->channel = (qk_channel){.scale = o->other->scale,
                            .zero_point = (int32_t)zero - 128,
                            .positive = depth * (255 - zero),
                            .negative = depth * zero};
  p->layer.params = (qkern_conv_params){.bias_dtype = QKERN_INT32, .flags = s->flags};
  p->layer.depth = depth;
  p->layer.channels = &p->channel;
  p->job = (qk_job){.conv = &p->layer, .x = *o->x, .y = *o->y, .bounds = s->bounds};
}

/* Kernels that sum pairs are exact only for some weights, and these are not known yet. */
static qkern_status choose_kernels(matmul_plan *p, const qkern_target *target, qkern_dtype dtype) {
  qk_role role = dtype == QKERN_INT32 ? QK_GEMM_I32 : QK_ROUNDED(&p->layer, QK_GEMM);
  qk_query exact = {.role = role, .without_traits = QK_SUMS_PAIRS};
  while (!(p->kernel = qk_cheapest_layout(target, exact, 1, p->layer.depth, p->columns.size)))
    target = target->base;
  p->head.kernel = p->kernel;
  p->one_row_kernel =
      qk_find_kernel(target, &(qk_query){.role = role, .layout = p->kernel, .most_rows = 1});

  qk_epilogue *e = &p->epilogue;
  e->layout = qk_layout_of(p->kernel);
  e->block_size = qk_channel_block_size(&e->layout);
  qk_release(p->head.owned);
  if (!(p->head.owned = e->blocks = qk_allocate(e->block_size))) return qk_no_memory();
  memset(e->blocks, 0, e->block_size);
  qk_lane_values first = {.zero_point = p->channel.zero_point};
  for (size_t lane = 0; lane < e->layout.nr; lane++) {
    qk_lane_values values = first;
    if (dtype == QKERN_INT32)
      qk_fill_lane(e->blocks, e->layout.nr, lane, &values);
    else
      QK_TRY(qk_requantizer_of(&p->job)->fill_lane(&p->job, 0, &values, e, e->blocks, lane));
  }
  return QKERN_OK;
}

/* Each part of the rows packs its columns again, so the rows are cut last. */
static void cut_into_parts(matmul_plan *p, size_t parts_wanted) {
  size_t nr = p->kernel->nr, blocks = qk_divide_up(p->columns.size, nr);
  size_t in_cache = PACKED_BYTES_IN_CACHE / (p->packed_block_size + p->epilogue.block_size);
  p->part_columns = nr * qk_even_part(blocks, qk_min(in_cache, qk_divide_up(blocks, parts_wanted)));
  p->column_parts = qk_divide_up(p->columns.size, p->part_columns);
  size_t rows = qk_divide_up(p->rows.size, qk_divide_up(parts_wanted, p->column_parts));
  rows = qk_even_part(p->rows.size, qk_max(rows, ROWS_WORTH_PACKING));
  p->part_rows = qk_round_up(rows, p->kernel->mr);
  p->row_parts = qk_divide_up(p->rows.size, p->part_rows);
}

/* Returns the size of a worker's scratch. */
static size_t plan_memory(matmul_plan *p, const qkern_target *target, const qk_operands *o) {
  const qk_matmul_step *s = o->params;
  const qk_layout *layout = &p->epilogue.layout;
  size_t size = 0, depth = s->depth.size, blocks = p->part_columns / layout->nr;
  size_t tiles = qk_min(MOST_TILES_AT_A_TIME, 1 + ROW_BYTES_IN_CACHE / (layout->mr * (depth + 1)));
  qk_line_needs rows = {tiles * layout->mr, layout->kr, layout->traits & QK_SIGNED_INPUT,
                        .has_sums = p->channel.zero_point != 0};
  qk_line_needs columns = {layout->nr, 0, .is_signed = true,
                           .has_sums = qk_unsigned_zero(o->x) != qk_center_of(layout)};
  p->a = qk_new_line_reader(target, o->x->dtype, depth, p->rows.x, s->depth.x, rows, &size);
  p->b = qk_new_line_reader(target, o->other->dtype, depth, p->columns.other, s->depth.other,
                            columns, &size);
  p->packed_at = qk_reserve(&size, blocks * p->packed_block_size);
  p->channels_at = qk_reserve(&size, blocks * p->epilogue.block_size);
  if (p->epilogue.finish_in_c)
    p->sums_at = qk_reserve(&size, layout->mr * p->part_columns * sizeof(int32_t));
  return size;
}

static void plan_thin_tasks(const qkern_context *context, matmul_plan *p) {
  const qk_layout *layout = &p->epilogue.layout;
  size_t lines = qk_turns(p->batches, p->rank) * p->rows.size, columns = p->columns.size, size = 0;
  double cycles = (double)lines * (double)columns * (8 + (double)p->thin.depth / 6);
  size_t parts = qk_divide_up(qk_plan_workers(context, &p->head, cycles), lines);
  size_t most =
      qk_min(MOST_THIN_COLUMNS, qk_max(2 * QK_WIDEST_VECTOR, qk_divide_up(columns, parts)));
  p->part_columns = qk_round_up(qk_even_part(columns, most), layout->nr);
  p->column_parts = qk_divide_up(columns, p->part_columns);
  p->packed_at = qk_reserve(&size, p->part_columns * layout->kr);
  p->channels_at = qk_reserve(&size, p->part_columns / layout->nr * p->epilogue.block_size);
  p->sums_at = qk_reserve(&size, (p->part_columns + QK_WIDEST_VECTOR) * sizeof(int32_t));
  p->head.kernel = p->thin.kernel;
  qk_plan_tasks(&p->head, run_thin_task, lines * p->column_parts, size);
}

qkern_status qk_plan_matmul(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_matmul_step *s = o->params;
  QK_TRY(check(o, s));
  if (!qk_turns(s->batches, s->rank) || !s->rows.size || !s->columns.size) return QKERN_OK;
  matmul_plan *p = qk_new_plan(sizeof *p + s->rank * sizeof *p->batches, plan);
  if (!p) return qk_no_memory();
  take_axes(p, s);
  describe_layer(p, o, s);
  qk_fill_output(&p->job, &p->epilogue.output);
  const qkern_target *target = qk_target(context);
  prefer_thin(p, target, o);
  QK_TRY(choose_kernels(p, target, o->y->dtype));
  if (p->epilogue.finish_in_c) QK_TRY(choose_kernels(p, target, QKERN_INT32));
  if (p->thin.kernel) {
    plan_thin_tasks(context, p);
    return QKERN_OK;
  }
  size_t depth = qk_max(1, s->depth.size), matrices = qk_turns(p->batches, p->rank);
  p->packed_block_size = qk_gemm_run_size(&p->epilogue.layout, depth) * p->kernel->nr;

  double weights = (double)matrices * (double)p->columns.size * (double)depth;
  size_t workers =
      qk_plan_workers(context, *plan, weights * ((double)p->rows.size + ROWS_WORTH_PACKING) / 24);
  cut_into_parts(p, workers > 1 ? qk_divide_up(workers * TASKS_PER_WORKER, matrices) : 1);
  size_t tasks = matrices * p->column_parts * p->row_parts;
  qk_plan_tasks(*plan, run_task, tasks, plan_memory(p, target, o));
  return QKERN_OK;
}

/* ---- The public function ---- */

/* How far a dense operand moves along a batch of y. */
static ptrdiff_t batch_step(size_t size, size_t elements_in_each) {
  return size > 1 ? (ptrdiff_t)elements_in_each : 0;
}

static qkern_status plan_dense(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *a = o->x, *b = o->other, *y = o->y;
  const qkern_matmul_params *given = o->params;
  qkern_matmul_params params = given ? *given : (qkern_matmul_params){0};
  QK_TRY(qk_check_codes("a", a));
  QK_TRY(qk_check_codes("b", b));
  QK_TRY(qk_check_tensor("y", y));
  bool is_transposed = params.flags & QKERN_TRANSPOSED_B;
  size_t depth = is_transposed ? b->channels : b->width;
  size_t columns = is_transposed ? b->width : b->channels;
  QK_REQUIRE(a->channels == depth, "the rows of a have %zu codes, and the columns of b have %zu",
             a->channels, depth);
  QK_REQUIRE((a->batch == b->batch || a->batch == 1 || b->batch == 1) &&
                 (a->height == b->height || a->height == 1 || b->height == 1),
             "a has %zu x %zu matrices and b has %zu x %zu; they must broadcast together", a->batch,
             a->height, b->batch, b->height);
  qkern_tensor expected = {.batch = a->batch == 1 ? b->batch : a->batch,
                           .height = a->height == 1 ? b->height : a->height,
                           .width = a->width,
                           .channels = columns};
  QK_TRY(qk_check_shape("y", y, &expected));

  size_t element = qk_element_size(y->dtype), y_row = columns * element, y_size = y->width * y_row;
  size_t a_size = a->width * depth, b_size = depth * columns;
  const qk_axis batches[] = {
      {y->batch, (ptrdiff_t)(y->height * y_size), batch_step(a->batch, a->height * a_size),
       batch_step(b->batch, b->height * b_size)},
      {y->height, (ptrdiff_t)y_size, batch_step(a->height, a_size), batch_step(b->height, b_size)}};
  qk_matmul_step step = {
      .batches = batches,
      .rank = 2,
      .rows = {y->width, .y = (ptrdiff_t)y_row, .x = (ptrdiff_t)depth},
      .columns = {columns, .y = (ptrdiff_t)element, .other = is_transposed ? (ptrdiff_t)depth : 1},
      .depth = {depth, .x = 1, .other = is_transposed ? 1 : (ptrdiff_t)columns},
      .bounds = {-INFINITY, INFINITY},
      .flags = params.flags & ~(uint32_t)(QKERN_CLAMP | QKERN_TRANSPOSED_B)};
  if (params.flags & QKERN_CLAMP)
    step.bounds = (qkern_bounds){params.output_min, params.output_max};
  return qk_plan_matmul(context, &(qk_operands){y, a, b, &step}, plan);
}

qkern_status qkern_matmul(const qkern_context *context, const qkern_matmul_params *params,
                          const qkern_tensor *a, const qkern_tensor *b, const qkern_tensor *y) {
  return qk_run_once(context, plan_dense, &(qk_operands){y, a, b, params});
}
