/* 3x3 convolutions by Winograd's algorithm, in integers and exactly. See docs/algorithms.md.
 * Each position of a transformed tile is one panel GEMM, with the operands' roles exchanged:
 * output channels lie across the panel, and the tiles are broadcast. */
#include "conv/panel/panel.h"

enum {
  MOST_SIZE = 6,
  MOST_TILES = 28, /* enough to share each weight, and few enough to be reread from L2 */
  MOST_STREAM_BYTES = 1200 << 10,
  WEIGHT_BYTES_IN_CACHE = 1 << 20,
  MOST_INPUTS = 1024, /* so that the transformed tiles stay a small scratch */
};

typedef struct {
  size_t outputs, size; /* the side of a tile of results, and of a tile of inputs */
  qk_role in, out, out_tflite, out_i32;
  int lost_bits; /* the sums come out multiplied by 2 to this power, and an odd number */
  int8_t filter_transform[MOST_SIZE][3];
} scheme;

static const scheme two = {2,
                           4,
                           QK_WINOGRAD2_IN,
                           QK_WINOGRAD2_OUT,
                           QK_WINOGRAD2_OUT_TFLITE,
                           QK_WINOGRAD2_OUT_I32,
                           2,
                           {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}};
static const scheme four = {
    4,
    6,
    QK_WINOGRAD4_IN,
    QK_WINOGRAD4_OUT,
    QK_WINOGRAD4_OUT_TFLITE,
    QK_WINOGRAD4_OUT_I32,
    6,
    {{6, 0, 0}, {-1, -1, -1}, {-1, 1, -1}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}}};

typedef struct {
  qk_packed head;
  const scheme *scheme;
  const qk_kernel *multiply; /* its mr is the lanes of a panel, and head.nr */
  size_t lines;              /* pairs of input channels, a multiple of its kr */
  const char *panels;        /* [out_channels / lanes][positions][lines][lanes][2] */
} winograd_weights;

static const qk_kernel *multiply_kernel(const qkern_target *target) {
  return qk_best_kernel(target, QK_PANEL_GEMM_I16);
}

/* ---- Packing ---- */

/* Inputs are centred, so each is at most 128 in magnitude. */
static bool sums_fit(const qkern_conv *conv, const scheme *s) {
  for (size_t c = 0; c < conv->params.out_channels; c++) {
    uint64_t mass = (uint64_t)conv->channels[c].positive + conv->channels[c].negative;
    if (128 * mass >= (uint64_t)1 << (31 - s->lost_bits)) return false;
  }
  return true;
}

/* Copies one tap of some filters, less their zero points, in the order of a panel's lines. */
static void load_tap(const qkern_conv *conv, const winograd_weights *w, size_t first, size_t tap,
                     int16_t *restrict to) {
  size_t lanes = w->head.nr, inputs = conv->group_inputs;
  size_t together = w->multiply->traits & QK_SPLITS_PAIRS ? 1 : 2; /* words of one lane */
  memset(to, 0, w->lines * 4 * lanes);
  for (size_t lane = 0; lane < qk_min(lanes, conv->params.out_channels - first); lane++) {
    const int8_t *weights = conv->weights + (first + lane) * conv->depth + tap * inputs;
    int32_t zero_point = conv->channels[first + lane].zero_point;
    for (size_t word = 0; word < together; word++)
      for (size_t i = word; i < inputs; i += together)
        to[(i - word) * lanes + lane * together + word] = (int16_t)(weights[i] - zero_point);
  }
}

/* Of three arrays, `apart` words from each other. No result is over 7 * 7 * 255 in magnitude. */
static void combine(const int8_t *factors, const int16_t *from, size_t apart, size_t count,
                    int16_t *restrict to) {
  int16_t a = factors[0], b = factors[1], c = factors[2];
  for (size_t i = 0; i < count; i++)
    to[i] = (int16_t)(a * from[i] + b * from[apart + i] + c * from[2 * apart + i]);
}

static qkern_status pack(const qkern_conv *conv, const scheme *s, qk_packed **result) {
  if (!sums_fit(conv, s)) return QKERN_OK;
  size_t outputs = conv->params.out_channels, positions = s->size * s->size;
  const qk_kernel *multiply = multiply_kernel(conv->target);
  size_t lanes = multiply->mr, lines = qk_round_up(conv->group_inputs, 2 * multiply->kr) / 2;
  size_t panel_size = lines * 4 * lanes, size = sizeof(winograd_weights);
  size_t panels_at =
      qk_reserve(&size, qk_mul(qk_divide_up(outputs, lanes), positions * panel_size));
  winograd_weights *packed = qk_allocate(size);
  size_t words = panel_size / 2;
  int16_t *taps = qk_allocate(12 * panel_size); /* nine, and then a transformed row of three */
  if (!packed || !taps) return qk_release(packed), qk_release(taps), qk_no_memory();
  int16_t *row = taps + 9 * words, *panel = qk_at(packed, panels_at);
  *packed = (winograd_weights){
      {.groups = 1, .nr = lanes, .center = 128}, s, multiply, lines, (char *)panel};
  for (size_t first = 0; first < outputs; first += lanes) {
    for (size_t tap = 0; tap < 9; tap++) load_tap(conv, packed, first, tap, taps + tap * words);
    for (size_t i = 0; i < s->size; i++) {
      combine(s->filter_transform[i], taps, 3 * words, 3 * words, row);
      for (size_t j = 0; j < s->size; j++, panel += words)
        combine(s->filter_transform[j], row, words, words, panel);
    }
  }
  qk_release(taps);
  *result = &packed->head;
  return QKERN_OK;
}

/* ---- Running ---- */

typedef struct {
  qk_conv_plan base;
  const winograd_weights *weights;
  const qk_kernel *in, *out;
  size_t lanes, line_size; /* of a panel, and of one tile's products */
  qkern_tensor grid;       /* the shape of the output, in tiles */
  qk_block shape;
  qk_split split;
  size_t part_panels;
  size_t stream_stride, products_stride; /* between positions */
  size_t window_at, stream_at, products_at, halfway_at, results_at;
} winograd_plan;

static qkern_tensor grid_of(const qk_job *job, const scheme *s) {
  return (qkern_tensor){.batch = job->y.batch,
                        .height = qk_divide_up(job->y.height, s->outputs),
                        .width = qk_divide_up(job->y.width, s->outputs),
                        .channels = 1};
}

static void transform_inputs(const winograd_plan *g, const qk_run *run, qk_block block,
                             void *scratch) {
  const qk_job *job = &g->base.job;
  size_t step = g->weights->scheme->outputs, columns = block.columns * step + 2;
  size_t group_size = g->weights->lines * 4 * QK_PANEL_GROUP, tile = 0;
  uint8_t *window = qk_at(scratch, g->window_at);
  struct qk_winograd_in_args args = {.pixel_stride = job->x.channels,
                                     .row_stride = columns * job->x.channels,
                                     .channels = job->x.channels,
                                     .position_stride = g->stream_stride,
                                     .scratch = qk_at(scratch, g->halfway_at)};
  for (size_t image = block.image; image < block.image + block.images; image++) {
    qk_stage(job, run, image, job->top + (ptrdiff_t)(block.row * step),
             job->left + (ptrdiff_t)(block.column * step), block.rows * step + 2, columns,
             qk_flip(job->x.dtype) ^ 0x80, window);
    for (size_t row = 0; row < block.rows; row++)
      for (size_t column = 0; column < block.columns; column++, tile++) {
        args.x = qk_at(window, (row * args.row_stride + column * args.pixel_stride) * step);
        args.stream = qk_at(scratch, g->stream_at + tile / QK_PANEL_GROUP * group_size +
                                         tile % QK_PANEL_GROUP * 4 * g->weights->multiply->kr);
        qk_call(g->in, &args);
      }
  }
}

static void multiply(const winograd_plan *g, size_t tiles, size_t panel, void *scratch) {
  const winograd_weights *w = g->weights;
  size_t positions = w->scheme->size * w->scheme->size, panel_size = w->lines * g->line_size;
  struct qk_panel_gemm_args args = {.n = tiles, .lines = w->lines};
  for (size_t position = 0; position < positions; position++) {
    args.panel = w->panels + (panel * positions + position) * panel_size;
    args.stream = qk_at(scratch, g->stream_at + position * g->stream_stride);
    uintptr_t next_panel = (uintptr_t)args.panel + panel_size;
    args.ahead = next_panel - (uintptr_t)args.stream * (g->line_size / QK_PANEL_LINE);
    args.sums = qk_at(scratch, g->products_at + position * g->products_stride);
    qk_call(w->multiply, &args);
  }
}

/* A tile that crosses an edge of the output goes by way of the scratch. */
static void write_tile(const winograd_plan *g, const qk_run *run, struct qk_winograd_out_args args,
                       size_t image, size_t row, size_t column, size_t channel, void *scratch) {
  const qk_job *job = &g->base.job;
  size_t step = g->weights->scheme->outputs, element_size = qk_element_size(job->y.dtype);
  size_t rows = qk_min(step, job->y.height - row), columns = qk_min(step, job->y.width - column);
  size_t lanes = qk_min(g->lanes, job->y.channels - channel);
  char *output = qk_job_output(job, run, image, row, column) + channel * element_size;
  bool whole = rows == step && columns == step && lanes == g->lanes;
  args.c = whole ? output : qk_at(scratch, g->results_at);
  args.pixel_stride = whole ? job->y_pixel : g->line_size;
  args.row_stride = whole ? job->y_row : step * g->line_size;
  qk_call(g->out, &args);
  for (size_t i = 0; !whole && i < rows; i++)
    for (size_t j = 0; j < columns; j++)
      memcpy(output + i * job->y_row + j * job->y_pixel,
             qk_at(args.c, i * args.row_stride + j * args.pixel_stride), lanes * element_size);
}

static void transform_outputs(const winograd_plan *g, const qk_run *run, qk_block block,
                              size_t panel, void *scratch) {
  size_t step = g->weights->scheme->outputs;
  struct qk_winograd_out_args args = {
      .products = qk_at(scratch, g->products_at),
      .position_stride = g->products_stride,
      .channels = g->base.epilogue->blocks + panel * g->base.epilogue->block_size,
      .output = &g->base.epilogue->output,
      .scratch = qk_at(scratch, g->halfway_at)};
  for (size_t image = block.image; image < block.image + block.images; image++)
    for (size_t row = block.row; row < block.row + block.rows; row++)
      for (size_t column = block.column; column < block.column + block.columns; column++) {
        write_tile(g, run, args, image, row * step, column * step, panel * g->lanes, scratch);
        args.products += g->lanes;
      }
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const winograd_plan *g = plan;
  qk_block block = qk_nth_block(&g->grid, g->shape, qk_take_block(&g->split, &task));
  transform_inputs(g, run, block, scratch);
  size_t first = task * g->part_panels;
  size_t end = qk_min(first + g->part_panels, g->base.epilogue->group_blocks);
  for (size_t panel = first; panel < end; panel++) {
    multiply(g, block.images * block.rows * block.columns, panel, scratch);
    transform_outputs(g, run, block, panel, scratch);
  }
  const qkern_tensor *y = &g->base.job.y;
  size_t step = g->weights->scheme->outputs; /* from tiles to pixels */
  block.row *= step, block.column *= step;
  block.rows = qk_min(block.rows * step, y->height - block.row);
  block.columns = qk_min(block.columns * step, y->width - block.column);
  qk_finish(&g->base, run, block, first * g->lanes,
            qk_min(end * g->lanes, y->channels) - first * g->lanes);
}

static const qk_kernel *kernel_of(const qk_job *job, const qk_packed *packed) {
  (void)job;
  return ((const winograd_weights *)packed)->multiply;
}

static const qk_kernel *writer_of(const qk_job *job, const qk_packed *packed) {
  const scheme *s = ((const winograd_weights *)packed)->scheme;
  qk_role coding = job->conv->params.flags & QKERN_TFLITE_ROUNDING ? s->out_tflite : s->out;
  return qk_best_kernel(job->conv->target, job->y.dtype == QKERN_INT32 ? s->out_i32 : coding);
}

static qkern_status plan(const qkern_context *context, qk_conv_plan *base) {
  winograd_plan *g = (winograd_plan *)base;
  const qk_job *job = &base->job;
  const winograd_weights *w = (const winograd_weights *)base->packed;
  const scheme *s = w->scheme;
  const qkern_target *target = job->conv->target;
  base->head.kernel = w->multiply;
  g->weights = w;
  g->in = qk_best_kernel(target, s->in);
  g->out = writer_of(job, base->packed);
  g->lanes = w->head.nr, g->line_size = 4 * g->lanes;
  g->grid = grid_of(job, s);
  size_t positions = s->size * s->size, row_size = 4 * w->lines;
  size_t tiles = qk_elements(&g->grid), panels = base->epilogue->group_blocks;
  double transforming = (double)tiles * (double)(positions * row_size) * 1.6 / (double)g->lanes;
  g->split =
      qk_plan_split(context, base,
                    (qk_work){qk_job_macs(job) / 60, transforming, g->grid.batch * g->grid.height,
                              panels, panels * positions * row_size * g->lanes, 0});
  tiles = qk_min(MOST_TILES, MOST_STREAM_BYTES / (positions * row_size));
  tiles = qk_pixels_for(g->split.pixel_ways, &g->grid, tiles, QK_PANEL_GROUP);
  g->shape = qk_block_shape(&g->grid, tiles, QK_PANEL_GROUP);
  g->split.blocks = qk_block_count(&g->grid, g->shape);
  tiles = qk_round_up(g->shape.images * g->shape.rows * g->shape.columns, QK_PANEL_GROUP);
  /* The extra line takes the input kernel's overshoot, and keeps positions out of one cache set. */
  g->stream_stride = tiles * row_size + g->line_size;
  g->products_stride = (tiles + 1) * g->line_size;

  size_t area = (g->shape.rows * s->outputs + 2) * (g->shape.columns * s->outputs + 2);
  size_t scratch_size = 0;
  g->window_at = qk_reserve(&scratch_size, area * job->x.channels + g->lanes);
  g->stream_at = qk_reserve(&scratch_size, positions * g->stream_stride);
  g->products_at = qk_reserve(&scratch_size, positions * g->products_stride);
  g->halfway_at = qk_reserve(&scratch_size, positions * g->line_size);
  g->results_at = qk_reserve(&scratch_size, s->outputs * s->outputs * g->line_size);

  g->part_panels = qk_divide_up(panels, g->split.weight_ways);
  g->split.parts = qk_divide_up(panels, g->part_panels);
  qk_plan_tasks(&base->head, run_task, g->split.blocks * g->split.parts, scratch_size);
  return QKERN_OK;
}

/* ---- Choosing ---- */

static bool fits(const qk_job *job) {
  const qkern_conv_params *p = &job->conv->params;
  return qk_has_winograds_shape(p) && p->in_channels <= MOST_INPUTS &&
         job->y.dtype != QKERN_FLOAT32;
}

/* Rough cycles: the products, or waiting for weights that outgrow the cache, and the transforms. */
static double cost(const qk_job *job, const scheme *s) {
  const qk_kernel *multiply = multiply_kernel(job->conv->target);
  qkern_tensor grid = grid_of(job, s);
  double tiles = (double)qk_round_up(qk_elements(&grid), QK_PANEL_GROUP);
  double inputs = (double)qk_round_up(job->x.channels, 2 * multiply->kr);
  double outputs = (double)qk_round_up(job->y.channels, multiply->mr), lanes = multiply->mr;
  double positions = (double)(s->size * s->size), weights = positions * inputs * outputs;
  double products = tiles * weights / (lanes * job->conv->target->rates.winograd);
  double waiting = 2 * weights > WEIGHT_BYTES_IN_CACHE ? weights / 2.5 : 0;
  return (products > waiting ? products : waiting) +
         tiles * positions * ((3.2 * inputs + 6.4 * outputs) / lanes + 4);
}

static bool beats_direct(const qk_job *job, const scheme *s) {
  size_t lanes = multiply_kernel(job->conv->target)->mr;
  double results = (double)qk_job_pixels(job) * (double)qk_round_up(job->y.channels, lanes);
  double each = (double)job->conv->depth / job->conv->target->rates.direct + 4.8;
  return cost(job, s) < results * each / (double)lanes;
}

/* A target on which F(2x2) never beats the direct algorithm leaves it out. */
static bool has_two(const qkern_target *target) {
  return qk_find_kernel(target, &(qk_query){.role = two.in, .not_borrowed = true});
}

static bool four_pays(const qk_job *job) {
  return beats_direct(job, &four) &&
         (!has_two(job->conv->target) || cost(job, &four) < cost(job, &two));
}

static bool two_pays(const qk_job *job) { return beats_direct(job, &two); }
static qkern_status pack_four(const qkern_conv *conv, qk_packed **p) {
  return pack(conv, &four, p);
}
static qkern_status pack_two(const qkern_conv *conv, qk_packed **p) { return pack(conv, &two, p); }

const qk_algorithm qk_winograd4_algorithm = {
    "winograd4",           fits, four_pays, pack_four, kernel_of, writer_of, plan,
    sizeof(winograd_plan), NULL};
const qk_algorithm qk_winograd2_algorithm = {
    "winograd2", fits, two_pays, pack_two, kernel_of, writer_of, plan, sizeof(winograd_plan), NULL};
