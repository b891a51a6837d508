/* See singles.h. This cannot include the runtime's headers, which declare the same structs. */
#include "singles.h"

#include <math.h>
#include <string.h>

#include "qkern_kernels.h"
#include "singles.inc" /* says which packers there are */

void *qk_allocate(size_t size);
void qk_release(void *memory);
qkern_status qk_fail(qkern_status status, const char *format, ...);

enum { MOST_BLOCKS = 8, LARGEST_ARGS = 1024 };

typedef struct trial trial;

typedef struct {
  qk_callee callee;
  const qk_layout *layout;
  bool (*drive)(trial *t); /* false if the packer refuses */
  bool (*pack)(const qk_layout *layout, const qk_elementwise *operands, void *args);
} single;

struct trial {
  const qk_layer_trial *given;
  const single *on_trial, *feeder, *multiplier, *writer;
  struct qk_output *output;
  void *blocks[MOST_BLOCKS];
  size_t block_count;
};

typedef union {
  void *aligned;
  char bytes[LARGEST_ARGS];
} any_args;

static void call(const trial *t, const single *kernel, const void *args) {
  qk_call_single(&kernel->callee, args, kernel == t->on_trial);
}

/* Freed after the trial. These are a few KB, and a failure shows as a crash. */
static void *room(trial *t, size_t size) { return t->blocks[t->block_count++] = qk_allocate(size); }

#ifdef HAS_LAYERS

static inline qk_layer layer_of(const qk_layer_trial *g) {
  qk_layer layer = {.n = g->n,
                    .taps = g->taps,
                    .k = g->k,
                    .weights = g->weights,
                    .weight_zero_points = g->weight_zero_points,
                    .bias = g->bias,
                    .scales = g->scales,
                    .offsets = g->offsets,
                    .input_zero_point = g->input_zero_point};
#ifdef HAS_FIXED_POINT
  layer.multipliers = g->multipliers;
#endif
  return layer;
}

/* [taps][count] pointers. Those past the last row repeat it. */
static inline const uint8_t **point_at_rows(trial *t, size_t count) {
  const qk_layer_trial *g = t->given;
  const uint8_t **rows = room(t, g->taps * count * sizeof *rows);
  for (size_t i = 0; i < g->taps * count; i++) {
    size_t row = i % count < g->rows ? i % count : g->rows - 1;
    rows[i] = g->x + (i / count * g->rows + row) * g->x_pixel;
  }
  return rows;
}

#endif
#ifdef HAS_GEMM

static inline bool drive_gemm(trial *t) {
  const qk_layer_trial *g = t->given;
  const qk_layout *layout = t->multiplier->layout;
  qk_layer layer = layer_of(g);
  int8_t *weights = room(t, qk_gemm_weights_size(layout, &layer));
  void *channels = room(t, qk_channel_blocks_size(layout, &layer));
  if (!qk_pack_gemm(layout, &layer, weights, channels)) return false;
  struct qk_gemm_args head = {.m = g->rows,
                              .n = g->n,
                              .k = g->x_pixel,
                              .a = g->x,
                              .a_stride = g->x_pixel,
                              .rows = point_at_rows(t, layout->mr),
                              .taps = g->taps,
                              .weights = weights,
                              .channels = channels,
                              .row_sums = g->row_sums,
                              .row_zero_points = g->row_zero_points,
                              .row_scales = g->row_scales,
                              .output = t->output,
                              .c = g->y,
                              .c_stride = g->y_pixel};
  any_args args;
  if (g->args) memcpy(&args, g->args, t->multiplier->callee.argument_size);
  call(t, t->multiplier, memcpy(&args, &head, sizeof head));
  return true;
}

#endif
#ifdef HAS_DEPTHWISE

/* Returns the first line of cells. */
static inline uint8_t *stage(trial *t, size_t lines, size_t line_size) {
  const qk_layer_trial *g = t->given;
  const qk_layout *layout = t->feeder->layout;
  size_t count = 2 * lines + layout->kr;
  const uint8_t **rows = room(t, count * sizeof *rows);
  for (size_t i = 0; i < count; i++) rows[i] = i < g->rows ? g->x + i * g->columns * g->n : NULL;
  bool flips = g->is_int8 != !!(layout->traits & QK_SIGNED_INPUT);
  struct qk_dwconv_stage_args args = {.lines = lines,
                                      .columns = g->columns,
                                      .rows = rows,
                                      .x_pixel = g->n,
                                      .cells = room(t, lines * line_size),
                                      .line_size = line_size,
                                      .flip = flips ? 0x80808080 : 0};
  call(t, t->feeder, &args);
  return args.cells;
}

static inline bool drive_depthwise(trial *t) {
  const qk_layer_trial *g = t->given;
  const qk_layout *layout = t->multiplier->layout;
  qk_layer layer = layer_of(g);
  size_t cell = qk_depthwise_cell_size(layout), line_size = g->columns * cell;
  size_t pitch = layout->kr > 1 ? 2 : 1, lines = qk_depthwise_lines(layout, &layer);
  size_t steps = lines * g->k, columns = g->columns - g->k + 1;
  size_t *offsets = room(t, steps * sizeof *offsets);
  for (size_t i = 0; i < steps; i++)
    offsets[i] = i / g->k * layout->kr / pitch * line_size + i % g->k * cell;
  const uint8_t *cells = stage(t, g->rows + layout->kr, line_size);
  void *weights = room(t, steps * cell),
       *channels = room(t, qk_channel_blocks_size(layout, &layer));
  for (size_t row = 0; row + g->taps <= g->rows; row++) {
    if (!qk_pack_depthwise(layout, &layer, row % pitch, weights, channels)) return false;
    call(t, t->multiplier,
         &(struct qk_dwconv_args){.rows = 1,
                                  .columns = columns,
                                  .steps = steps,
                                  .offsets = offsets,
                                  .x = cells + row / pitch * line_size,
                                  .weights = weights,
                                  .channels = channels,
                                  .output = t->output,
                                  .y = (uint8_t *)g->y + row * columns * g->n,
                                  .y_pixel = g->n,
                                  .y_row = columns * g->n});
  }
  return true;
}

#endif
#ifdef HAS_SLIDING

static inline bool drive_sliding(trial *t) {
  const qk_layer_trial *g = t->given;
  const qk_layout *layout = t->multiplier->layout;
  qk_layer layer = layer_of(g);
  void *weights = room(t, qk_sliding_weights_size(layout));
  void *channels = room(t, qk_channel_blocks_size(layout, &layer));
  if (!qk_pack_sliding(layout, &layer, g->is_int8, weights, channels)) return false;
  size_t rows = g->rows - 2, columns = (g->columns - 3) / g->stride + 1;
  const uint8_t **middles = room(t, 3 * rows * sizeof *middles);
  for (size_t i = 0; i < 3 * rows; i++)
    middles[i] = g->x + ((i / 3 + i % 3) * g->columns + 1) * g->n;
  call(t, t->multiplier,
       &(struct qk_dwconv_sliding_args){.rows = rows,
                                        .columns = columns,
                                        .x = middles,
                                        .x_offset = -(ptrdiff_t)g->n,
                                        .x_pixel = g->n,
                                        .is_signed = g->is_int8,
                                        .weights = weights,
                                        .channels = channels,
                                        .output = t->output,
                                        .y = g->y,
                                        .y_pixel = g->n,
                                        .y_row = columns * g->n});
  return true;
}

#endif
#ifdef HAS_PANEL

static inline bool drive_panel(trial *t) {
  enum { LINE = 64, HALF = 8 };
  const qk_layer_trial *g = t->given;
  qk_layer layer = layer_of(g);
  size_t lines = qk_panel_lines(&layer, g->is_wide), repairs;
  void *stream = room(t, qk_panel_stream_size(&layer, g->is_wide));
  void *channels = room(t, qk_channel_blocks_size(t->writer->layout, &layer));
  if (!qk_pack_panel(t->writer->layout, &layer, g->is_wide, stream, &repairs, channels))
    return false;
  const uint8_t **rows = point_at_rows(t, 2 * HALF);
  char *panel = room(t, (lines + 8) * LINE);
  for (size_t half = 0; half < g->rows / HALF; half++)
    call(t, t->feeder,
         &(struct qk_panel_pack_args){.rows = rows + half * HALF,
                                      .taps = g->taps,
                                      .k = g->x_pixel,
                                      .tap_size = (g->k + 3) / 4 * (g->is_wide ? 2 : 1) * LINE,
                                      .panel = panel + half * LINE / 2});
  int32_t *sums = room(t, (g->n + 3) / 4 * 4 * LINE);
  call(t, t->multiplier,
       &(struct qk_panel_gemm_args){.n = g->n,
                                    .lines = lines,
                                    .panel = panel,
                                    .stream = stream,
                                    .repairs = repairs,
                                    .sums = sums});
  call(t, t->writer,
       &(struct qk_panel_out_args){.n = g->n,
                                   .halves = g->rows / HALF,
                                   .sums = sums,
                                   .channels = channels,
                                   .row_zero_points = g->row_zero_points,
                                   .row_scales = g->row_scales,
                                   .output = t->output,
                                   .c = g->y,
                                   .c_stride = g->y_pixel});
  return true;
}

#endif

#define KERNEL(symbol) (void (*)(void)) symbol
#define PACKER(symbol) (bool (*)(const qk_layout *, const qk_elementwise *, void *)) symbol
#define ROWS
static const single singles[] = {
#include "singles.inc"
    {.layout = NULL}};

static const single *named(const char *name) {
  for (const single *kernel = singles; kernel->layout; kernel++)
    if (strcmp(kernel->callee.name, name) == 0) return kernel;
  return NULL;
}

static qkern_status missing(const char *name) {
  return qk_fail(QKERN_UNSUPPORTED, "this build has no %s", name);
}

static qkern_status verdict(bool is_packed, uint8_t *refused) {
  if (refused) *refused = !is_packed;
  if (is_packed || refused) return QKERN_OK;
  return qk_fail(QKERN_INVALID_ARGUMENT, "the packer refused what it must take");
}

qkern_status qk_try_layer(const char *kernel, const qk_layer_trial *g) {
  trial t = {
      g, named(kernel), named(g->feeder), named(g->multiplier), named(g->writer), NULL, {NULL}, 0};
  if (!t.on_trial) return missing(kernel);
  t.output = room(&t, sizeof *t.output);
  if (g->gives_floats)
    qk_pack_float_output(t.output, -INFINITY, INFINITY);
  else
    qk_pack_code_output(t.output, g->is_int8, g->zero_point, g->min, g->max);
  bool is_packed = t.on_trial->drive(&t);
  while (t.block_count) qk_release(t.blocks[--t.block_count]);
  return verdict(is_packed, g->refused);
}

qkern_status qk_try_map(const char *kernel, const qk_map_trial *g) {
  trial t = {.on_trial = named(kernel)};
  if (!t.on_trial) return missing(kernel);
  qk_elementwise operands = {{g->scales[0], g->zero_points[0]},
                             {g->scales[1], g->zero_points[1]},
                             {g->scales[2], g->zero_points[2]},
                             g->min,
                             g->max,
                             g->is_int8,
                             g->subtracts};
  /* Every such struct starts with the size, y and the inputs. The packer must fill in the rest. */
  const void *head[] = {(const void *)g->size, g->y, g->a, g->b};
  any_args args;
  memcpy(memset(&args, 0xA5, sizeof args), head, (g->b ? 4 : 3) * sizeof *head);
  bool is_packed = t.on_trial->pack(t.on_trial->layout, &operands, &args);
  if (is_packed) call(&t, t.on_trial, &args);
  return verdict(is_packed, g->refused);
}

qkern_status qk_try_kernel(const char *kernel, const void *args) {
  trial t = {.on_trial = named(kernel)};
  if (!t.on_trial) return missing(kernel);
  return call(&t, t.on_trial, args), QKERN_OK;
}
