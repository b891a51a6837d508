/* Bilinear resizing. The left and right neighbours are picked from a line of x and staged, once,
 * and each line of y is blended from two staged lines. Only the picking knows of channels. */
#include "core/tensor.h"
#include "portable/blend_floats.h"
#include "spatial/move.h"
#include "spatial/resize.h"

enum {
  WEIGHT_BITS = 10,
  WHOLE = 1 << WEIGHT_BITS,
  BYTE_WEIGHT_BITS = 6, /* the most that blend_across takes; the other four need a second pass */
  LOW_BITS = WEIGHT_BITS - BYTE_WEIGHT_BITS,
  FLOAT_BITS = 14,   /* weights with no more, both axes together, make float32 sums exact */
  SPAN_CODES = 2048, /* of a line, whose staged data then stay in the first cache */
  MOST_LANES = 64,
  SHORT_LINE = 32,      /* pixels, which cost less than the calls for them */
  FOLDED_PIXELS = 2048, /* the most, of x and y together */
};

/* The first two give the exact sum, and are as wide as the weights need. */
typedef enum { IN_16_BITS, IN_32_BITS, CODES_IN_FLOATS, FLOATS } arithmetic;

/* The two neighbours of a position, and the weight of the second. */
typedef struct {
  size_t pixels[2];
  float weight;
} taps;

/* A task is a band of rows of one image, and a span of the pixels in each. */
typedef struct {
  qk_plan head;
  arithmetic arithmetic;
  bool is_signed;
  int column_bits; /* of the weights that blend_across takes */
  size_t height, width, channels, x_line, x_image;
  size_t band, bands, span, spans;
  size_t part_size; /* a staged line has two parts, and so have the picked neighbours */
  const qk_kernel *stager;
  qk_picker sides[2];
  taps *rows;
  void *weights[2];           /* for each element of a line, and for each part */
  const qk_kernel *transpose; /* NULL unless images are folded: each is then one of `channels` */
  size_t images;
} bilinear_plan;

/* ---- Positions ---- */

static taps taps_at(const qk_resized_axis *axis, size_t index, int32_t mode, qkern_dtype dtype) {
  double position = qk_centre_in_x(axis, index) - axis->offset;
  if (mode == QKERN_BILINEAR_TFLITE && dtype == QKERN_INT8) { /* whose step is in 1024ths */
    uint64_t step = ((uint64_t)axis->x_span * WHOLE + axis->y_span / 2) / axis->y_span;
    position = (double)(index * step + (axis->offset > 0 ? step / 2 : 0)) / WHOLE - axis->offset;
  }
  size_t first = qk_pixel_at(axis, position);
  taps t = {{first, first}, (float)(position - (double)first)};
  t.pixels[1] += t.weight > 0 && first + 1 < axis->old;
  /* Past an edge both neighbours are one pixel, and only TFLite's floats can tell the weights. */
  if (mode == QKERN_BILINEAR || dtype == QKERN_INT8)
    t.weight = t.pixels[1] == first ? 0 : (float)qk_round(t.weight * WHOLE) / WHOLE;
  return t;
}

/* Returns how many fraction bits the weights need, or one more than WEIGHT_BITS. */
static int find_taps(taps *all, qk_resized_axis axis, int32_t mode, qkern_dtype dtype) {
  int bits = 0;
  for (size_t i = 0; i < axis.size; i++) {
    all[i] = taps_at(&axis, i, mode, dtype);
    double steps = (double)all[i].weight * (1 << bits);
    for (; bits <= WEIGHT_BITS && steps != qk_round(steps); bits++) steps *= 2;
  }
  return bits;
}

/* The second neighbour's weight, in steps of 2^-bits. */
static uint32_t whole_weight(const taps *t, int bits) {
  return t->pixels[0] == t->pixels[1] ? 0 : (uint32_t)(t->weight * (float)(1 << bits));
}

/* ---- Running ---- */

typedef struct {
  size_t pixel, pixels, first, size; /* in pixels, and in elements */
  char *picked;
} span;

static void stage(const bilinear_plan *p, const span *s, const void *x, char *staged) {
  char *picked = p->arithmetic == FLOATS ? staged : s->picked;
  const uint8_t *left = (uint8_t *)picked, *right = left + p->part_size;
  for (size_t side = 0; side < 2; side++)
    qk_pick(&p->sides[side], x, picked + side * p->part_size, s->pixel, s->pixels);
  if (p->arithmetic == FLOATS) return;
  for (size_t part = 0; part < (p->arithmetic == IN_16_BITS ? 1 : 2); part++) {
    void *y = staged + part * p->part_size;
    if (p->arithmetic == CODES_IN_FLOATS) {
      size_t size = qk_round_up(s->size, p->stager->block);
      qk_call(p->stager, &(struct qk_dequantize_args){size, y, part ? right : left, .factor = 1});
    } else {
      const uint8_t *weights = qk_at(p->weights[part], 2 * s->first);
      qk_call(p->stager,
              &(struct qk_blend_across_args){s->size, y, left, right, weights, p->is_signed});
    }
  }
}

/* No kernel does this, since ARMv7's vectors would flush denormals. Compilers vectorize it. */
static void blend_to_floats(struct qk_blend_floats_args args, char *restrict y) {
  const uint32_t our_nan = 0x7FC00000; /* CPUs differ in which they make */
  for (size_t i = 0; i < args.size; i++) {
    float value = qk_blended_float(&args, i);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = value == value ? bits : our_nan;
    memcpy(y + i * sizeof bits, &bits, sizeof bits);
  }
}

static void blend(const bilinear_plan *p, const span *s, const taps *row, const void *upper,
                  const void *lower, void *y) {
  const void *upper_rest = qk_at(upper, p->part_size), *lower_rest = qk_at(lower, p->part_size);
  const qk_kernel *kernel = p->head.kernel;
  if (p->arithmetic <= IN_32_BITS) {
    int bits = p->arithmetic == IN_16_BITS ? 8 - p->column_bits : WEIGHT_BITS;
    uint32_t below = whole_weight(row, bits) * 0x10001, above = (0x10001u << bits) - below;
    if (p->arithmetic == IN_16_BITS)
      qk_call(kernel, &(struct qk_blend_down_args){
                          s->size, y, {upper, lower}, p->is_signed, {above, below}});
    else
      qk_call(kernel, &(struct qk_blend_down_wide_args){
                          s->size,
                          y,
                          {upper, lower, upper_rest, lower_rest},
                          p->is_signed,
                          {above << LOW_BITS, below << LOW_BITS, above, below}});
    return;
  }
  const float *left = p->weights[0], *right = p->weights[1];
  struct qk_blend_floats_args args = {s->size,
                                      y,
                                      {upper, lower, upper_rest, lower_rest},
                                      {left + s->first, right + s->first},
                                      {1 - row->weight, row->weight}};
  if (p->arithmetic == FLOATS)
    blend_to_floats(args, y);
  else
    qk_call(kernel, &args);
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const bilinear_plan *p = plan;
  size_t pixel = task % p->spans * p->span, pixels = qk_min(p->span, p->width - pixel);
  size_t row = task / p->spans % p->bands * p->band, image = task / p->spans / p->bands;
  size_t unit = p->sides[0].unit, held[2] = {SIZE_MAX, SIZE_MAX};
  span s = {pixel, pixels, pixel * p->channels, pixels * p->channels,
            qk_at(scratch, 4 * p->part_size)};
  const char *x = qk_at(run->x, image * p->x_image);
  for (size_t end = qk_min(p->height, row + p->band); row < end; row++) {
    char *staged[2];
    for (size_t i = 0; i < 2; i++) { /* even lines of x have one place, and odd ones the other */
      size_t line = p->rows[row].pixels[i];
      staged[i] = qk_at(scratch, line % 2 * 2 * p->part_size);
      if (held[line % 2] != line) stage(p, &s, x + line * p->x_line, staged[i]);
      held[line % 2] = line;
    }
    void *y = qk_at(run->y, ((image * p->height + row) * p->width + pixel) * unit);
    blend(p, &s, &p->rows[row], staged[0], staged[1], y);
  }
}

/* Small images of one channel are transposed, to be resized as the channels of one image. */
static void run_folded(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const bilinear_plan *p = plan;
  size_t lanes = p->channels, first = task * lanes, count = qk_min(lanes, p->images - first);
  size_t x_size = p->x_image / lanes, y_size = p->height * p->width;
  uint8_t *x = qk_at(scratch, 6 * p->part_size), *y = x + p->x_image;
  qk_transpose(p->transpose,
               &(qk_transposition){qk_at(run->x, first * x_size), x, count, x_size, x_size, lanes,
                                   (p->images - first) * x_size, p->x_image});
  for (size_t i = 0; i < p->spans; i++) run_task(p, &(qk_run){.x = x, .y = y}, i, scratch);
  qk_transpose(p->transpose, &(qk_transposition){y, qk_at(run->y, first * y_size), y_size, count,
                                                 lanes, y_size, y_size * lanes, y_size * count});
}

/* ---- Planning ---- */

static bool is_worth_folding(const qkern_tensor *x, const qkern_tensor *y) {
  size_t old = x->height * x->width, made = y->height * y->width;
  return qk_is_code(x->dtype) && x->channels == 1 && x->batch >= QK_TRANSPOSE_BLOCK &&
         y->width <= SHORT_LINE && old + made <= FOLDED_PIXELS && old <= 2 * SHORT_LINE * y->height;
}

static void spread_weights(bilinear_plan *p, const taps *columns) {
  size_t size = p->arithmetic <= IN_32_BITS ? 2 : sizeof(float), pixel = size * p->channels;
  for (size_t part = 0; part < (p->arithmetic == IN_16_BITS ? 1 : 2); part++)
    for (size_t i = 0; i < p->width; i++) {
      uint8_t *weights = qk_at(p->weights[part], i * pixel);
      if (p->arithmetic <= IN_32_BITS) {
        uint32_t right = whole_weight(&columns[i], p->column_bits);
        uint32_t pair[] = {(1u << p->column_bits) - right, right};
        for (size_t side = 0; side < 2; side++)
          weights[side] = (uint8_t)(p->arithmetic == IN_16_BITS ? pair[side]
                                    : part                      ? pair[side] % (1 << LOW_BITS)
                                                                : pair[side] >> LOW_BITS);
      } else {
        memcpy(weights, &(float){part ? columns[i].weight : 1 - columns[i].weight}, size);
      }
      qk_repeat(weights, size, pixel);
    }
}

static arithmetic choose_arithmetic(int32_t mode, qkern_dtype dtype, int row_bits,
                                    int column_bits) {
  if (dtype == QKERN_FLOAT32) return FLOATS;
  if (row_bits + column_bits <= 8 && column_bits <= BYTE_WEIGHT_BITS) return IN_16_BITS;
  bool floats_round =
      row_bits > WEIGHT_BITS || column_bits > WEIGHT_BITS || row_bits + column_bits > FLOAT_BITS;
  return mode == QKERN_BILINEAR_TFLITE && dtype == QKERN_UINT8 && floats_round ? CODES_IN_FLOATS
                                                                               : IN_32_BITS;
}

static void cut_into_tasks(const qkern_context *context, bilinear_plan *p, size_t images) {
  static const double cycles[] = {
      [IN_16_BITS] = 0.3, [IN_32_BITS] = 0.7, [CODES_IN_FLOATS] = 1, [FLOATS] = 2};
  size_t element = p->arithmetic <= IN_32_BITS ? sizeof(int16_t) : sizeof(float);
  p->span = qk_even_part(p->width, SPAN_CODES * sizeof(int16_t) / element / p->channels);
  if (p->sides[0].unit < QK_PICKED_TOGETHER) p->span = qk_round_up(p->span, QK_PICKED_TOGETHER);
  p->spans = qk_divide_up(p->width, p->span);
  p->part_size = qk_mul(qk_round_up(p->span * p->channels, QK_WIDEST_VECTOR), element);
  double line = 40 + cycles[p->arithmetic] * (double)(p->width * p->channels);
  size_t workers = qk_plan_workers(context, &p->head, (double)(images * p->height) * line);
  if (p->transpose) {
    size_t folded = p->x_image + p->height * p->width * p->channels;
    p->band = p->height, p->bands = 1;
    qk_plan_tasks(&p->head, run_folded, images, 6 * p->part_size + folded);
    return;
  }
  /* Each band stages its first lines anew, so there are only as many as the threads need. */
  p->band = qk_divide_up(p->height, workers > 1 ? qk_divide_up(4 * workers, images * p->spans) : 1);
  p->bands = qk_divide_up(p->height, p->band);
  qk_plan_tasks(&p->head, run_task, images * p->bands * p->spans, qk_mul(6, p->part_size));
}

qkern_status qk_plan_bilinear(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_resize_params *s = o->params;
  qkern_tensor x[] = {*o->x}, y[] = {*o->y};
  if (!qk_elements(y)) return QKERN_OK;
  bool folds = is_worth_folding(x, y);
  if (folds) {
    x->channels = y->channels = qk_min(MOST_LANES, y->batch);
    y->batch = qk_divide_up(y->batch, y->channels);
  }
  size_t unit = y->channels * qk_element_size(y->dtype), size = sizeof(bilinear_plan), sides[2];
  size_t rows = qk_reserve(&size, qk_mul(y->height + y->width, sizeof(taps)));
  for (size_t i = 0; i < 2; i++) sides[i] = qk_reserve(&size, qk_picker_size(y->width, unit));
  bilinear_plan *p = qk_new_plan(size, plan);
  if (!p) return qk_no_memory();
  p->height = y->height, p->width = y->width, p->channels = y->channels;
  p->x_line = x->width * unit, p->x_image = x->height * p->x_line;
  p->is_signed = x->dtype == QKERN_INT8;

  p->rows = qk_at(p, rows);
  taps *columns = p->rows + y->height;
  int row_bits = find_taps(p->rows, qk_resize_axis(x->height, y->height, s->row_step, s->flags),
                           s->mode, x->dtype);
  int column_bits = find_taps(columns, qk_resize_axis(x->width, y->width, s->column_step, s->flags),
                              s->mode, x->dtype);
  p->arithmetic = choose_arithmetic(s->mode, x->dtype, row_bits, column_bits);
  p->column_bits = p->arithmetic == IN_16_BITS ? column_bits : WEIGHT_BITS;

  const qkern_target *target = qk_target(context);
  if (folds) p->transpose = qk_best_kernel(target, QK_TRANSPOSE), p->images = x->batch;
  const qk_role blenders[] = {QK_BLEND_DOWN, QK_BLEND_DOWN_WIDE, QK_BLEND_FLOATS};
  if (p->arithmetic != FLOATS) p->head.kernel = qk_best_kernel(target, blenders[p->arithmetic]);
  p->stager = qk_best_kernel(target, p->arithmetic <= IN_32_BITS ? QK_BLEND_ACROSS : QK_DEQUANTIZE);
  for (size_t side = 0; side < 2; side++) {
    size_t *sources = qk_at(p, sides[side]);
    for (size_t i = 0; i < y->width; i++) sources[i] = columns[i].pixels[side];
    p->sides[side] = qk_make_picker(target, sources, y->width, unit, x->width);
  }

  /* Kernels read on to the end of a block. */
  size_t part = qk_mul(y->width * y->channels + QK_WIDEST_VECTOR,
                       p->arithmetic <= IN_32_BITS ? 2 : sizeof(float));
  size_t parts = qk_mul(part, p->arithmetic == IN_16_BITS ? 1 : 2);
  if (!(p->head.owned = qk_allocate(parts))) return qk_no_memory();
  p->weights[0] = memset(p->head.owned, 0, parts), p->weights[1] = qk_at(p->head.owned, part);
  spread_weights(p, columns);
  cut_into_tasks(context, p, y->batch);
  return QKERN_OK;
}
