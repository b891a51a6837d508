/* Dynamic linear layers: scan, quantize, and a GEMM that writes floats. */
#include "conv/conv.h"
#include "core/parallel.h"
#include "floats/quantize.h"

#define SMALLEST_SCALE 6.1e-5

enum { SPARE_ROWS = 128 /* the tallest tile */, TASKS_PER_WORKER = 4 };

struct qkern_dynamic {
  qkern_conv *conv;
  float least_scale, greatest_scale; /* of the weights */
  bool has_denormals;                /* among the scales, the biases and the bounds */
};

static bool is_denormal(double value) { return value != 0 && value > -FLT_MIN && value < FLT_MIN; }

qkern_status qkern_dynamic_create(const qkern_context *context, const qkern_conv_params *p,
                                  qkern_dynamic **result) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_dynamic_create(context, p, result));
  QK_REQUIRE(p && result, "params or layer is NULL");
  *result = NULL;
  QK_REQUIRE(p->kernel_height == 1 && p->kernel_width == 1 && p->stride_height == 1 &&
                 p->stride_width == 1 && p->groups == 1 &&
                 !(p->pad_top | p->pad_bottom | p->pad_left | p->pad_right),
             "a dynamic layer must have a 1x1 kernel, a stride of 1, one group and no padding");
  QK_REQUIRE(!p->bias || p->bias_dtype == QKERN_FLOAT32, "a dynamic layer's bias must be float32");
  qkern_conv *conv;
  QK_TRY(qkern_conv_create(context, p, &conv));
  qkern_dynamic *layer = *result = qk_allocate(sizeof *layer);
  if (!layer) {
    qkern_conv_destroy(conv);
    return qk_no_memory();
  }
  *layer =
      (qkern_dynamic){conv, FLT_MAX, 0,
                      is_denormal(conv->params.output_min) || is_denormal(conv->params.output_max)};
  for (const qk_channel *c = conv->channels; c < conv->channels + p->out_channels; c++) {
    if (c->scale < layer->least_scale) layer->least_scale = c->scale;
    if (c->scale > layer->greatest_scale) layer->greatest_scale = c->scale;
    layer->has_denormals |= is_denormal(c->scale) || is_denormal(c->bias);
  }
  return QKERN_OK;
}

void qkern_dynamic_destroy(qkern_dynamic *layer) {
  if (layer) qkern_conv_destroy(layer->conv);
  qk_release(layer);
}

/* The uint8 scale and zero point that cover a span. The scale is 0 if none can. */
static void cover(qk_span span, float *scale, int32_t *zero_point) {
  float least, greatest;
  *scale = 0;
  *zero_point = 0;
  if (!qk_span_bounds(span, &least, &greatest)) return;
  double low = least, step = (greatest - low) / 255;
  if (!qk_is_finite(1 / (float)step)) step = 0.1;
  if (step < SMALLEST_SCALE) {
    low *= SMALLEST_SCALE / step;
    step = SMALLEST_SCALE;
  }
  *scale = (float)step;
  *zero_point = (int32_t)qk_round(-low / step);
}

typedef struct {
  const qkern_target *target;
  const qkern_tensor *x, *codes;
  size_t rows, task_rows;
  float *scales;
  int32_t *zero_points;
} quantization;

/* Each row is quantized straight after its scan, while it is still in cache. */
static void quantize_rows(const void *job, size_t task, void *scratch) {
  const quantization *q = job;
  const qk_kernel *range = qk_best_kernel(q->target, QK_RANGE);
  struct qk_quantize_args args = {0};
  qk_map_job map = {qk_best_kernel(q->target, QK_QUANTIZE),
                    &args,
                    sizeof args,
                    .y = qk_array_of(q->codes),
                    .input_count = 1,
                    .inputs = {qk_array_of(q->x)}};
  size_t depth = q->x->channels;
  (void)scratch;
  for (size_t row = task * q->task_rows; row < qk_min(q->rows, (task + 1) * q->task_rows); row++) {
    const void *floats = qk_at(q->x->data, 4 * row * depth);
    qk_span span = {0, 0};
    qk_scan(range, floats, depth, &span);
    cover(span, &q->scales[row], &q->zero_points[row]);
    args.factor = 1 / q->scales[row];
    args.offset = q->zero_points[row];
    qk_map_run(&map, depth, qk_at(q->codes->data, row * depth), &floats);
  }
}

static qkern_status quantize_per_row(const qkern_context *context, quantization *q) {
  size_t workers = qk_workers(context, 0.4 * (double)qk_elements(q->x));
  q->task_rows = qk_divide_up(q->rows, workers * TASKS_PER_WORKER);
  return qk_parallel(context, workers, qk_divide_up(q->rows, q->task_rows), 0, quantize_rows, q);
}

static qkern_status quantize_per_tensor(const qkern_context *context, const quantization *q) {
  qk_span span;
  qkern_tensor codes = *q->codes;
  QK_TRY(qk_scan_tensor(context, q->x, &span));
  cover(span, &codes.scale, &codes.zero_point);
  if (codes.scale == 0) return qk_not_finite();
  for (size_t row = 0; row < q->rows; row++) {
    q->scales[row] = codes.scale;
    q->zero_points[row] = codes.zero_point;
  }
  return qkern_quantize(context, q->x, &codes, NULL);
}

/* ARMv7 NEON takes denormals for zero, and CPUs differ in the NaN that 0 * infinity gives. Neither
 * can arise here: even if the bias cancels such a product, what is left is zero or normal. */
static bool kernels_agree(const qkern_dynamic *layer, float scale) {
  return !layer->has_denormals && layer->least_scale * scale >= 0x1p-100f &&
         layer->greatest_scale * scale <= FLT_MAX;
}

/* Takes int32 sums in y, and turns them into floats where they lie. */
static qkern_status finish_in_c(qk_job job, const quantization *q) {
  const qkern_conv *conv = job.conv;
  job.y.dtype = QKERN_INT32;
  QK_TRY(qk_conv_execute(&job));
  char *at = job.y.data;
  for (size_t row = 0; row < q->rows; row++)
    for (const qk_channel *c = conv->channels; c < conv->channels + job.y.channels; c++, at += 4) {
      uint32_t sum;
      memcpy(&sum, at, 4);
      sum -= (uint32_t)q->zero_points[row] * (uint32_t)c->weight_sum;
      float product = sum ? (float)(int32_t)sum * (c->scale * q->scales[row]) : 0;
      float value = (float)qk_clamp(product + (float)c->bias, conv->params.output_min + 0.0f,
                                    conv->params.output_max + 0.0f);
      memcpy(at, &value, 4);
    }
  return QKERN_OK;
}

static qkern_status multiply(const qkern_context *context, const qkern_dynamic *layer,
                             const quantization *q, const qkern_tensor *y) {
  bool agree = true;
  for (size_t row = 0; row < q->rows; row++) {
    if (q->scales[row] == 0) return qk_not_finite();
    agree &= kernels_agree(layer, q->scales[row]);
  }
  qk_job job = qk_dense_job(context, layer->conv, q->codes, y);
  if (!agree) return finish_in_c(job, q);
  job.row_scales = q->scales;
  job.row_zero_points = q->zero_points;
  return qk_conv_execute(&job);
}

/* Every run gives the GEMM the same scale and zero point, so its plan is made only once. */
static qkern_tensor codes_of(const qkern_tensor *x, void *data) {
  return (qkern_tensor){data, x->batch, x->height, x->width, x->channels, QKERN_UINT8, 1, 0};
}

static qkern_status result_of(const qkern_dynamic *layer, const qkern_tensor *x, qkern_tensor *y) {
  QK_REQUIRE(layer, "layer is NULL");
  const qkern_conv_params *p = &layer->conv->params;
  QK_REQUIRE(x->channels == p->in_channels, "x has %zu channels; the weights expect %zu",
             x->channels, p->in_channels);
  *y = (qkern_tensor){NULL, x->batch, x->height, x->width, p->out_channels, QKERN_FLOAT32, 1, 0};
  return qk_check_description("the result", y);
}

qkern_status qkern_dynamic_run(const qkern_context *context, const qkern_dynamic *layer,
                               const qkern_tensor *x, const qkern_tensor *y, int32_t per_row) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_dynamic_run(context, layer, x, y, per_row));
  qkern_tensor expected;
  QK_TRY(qk_check_floats("x", x));
  QK_TRY(qk_check_floats("y", y));
  QK_TRY(result_of(layer, x, &expected));
  QK_TRY(qk_check_shape("y", y, &expected));
  size_t rows = qk_elements(x) / x->channels, size = qk_elements(x);
  if (rows == 0) return QKERN_OK;
  size_t scales = qk_reserve(&size, qk_mul(rows + SPARE_ROWS, 4));
  size_t zero_points = qk_reserve(&size, qk_mul(rows + SPARE_ROWS, 4));
  qkern_tensor codes = codes_of(x, qk_allocate(size));
  if (!codes.data) return qk_no_memory();

  qkern_context own = context ? *context : (qkern_context){0};
  own.target = layer->conv->target;
  quantization q = {
      own.target, x, &codes, rows, 0, qk_at(codes.data, scales), qk_at(codes.data, zero_points)};
  memset(q.scales + rows, 0, 4 * SPARE_ROWS);
  memset(q.zero_points + rows, 0, 4 * SPARE_ROWS);
  qkern_status status = per_row ? quantize_per_row(&own, &q) : quantize_per_tensor(&own, &q);
  if (status == QKERN_OK) status = multiply(&own, layer, &q, y);
  qk_release(codes.data);
  return status;
}

qkern_status qkern_dynamic_prepare(const qkern_dynamic *layer, const qkern_tensor *x,
                                   qkern_conv_info *info) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_dynamic_prepare(layer, x, info));
  qkern_tensor y;
  QK_TRY(qk_check_description("x", x));
  QK_TRY(result_of(layer, x, &y));
  QK_REQUIRE(info, "info is NULL");
  qkern_tensor codes = codes_of(x, NULL);
  qk_job job = qk_dense_job(NULL, layer->conv, &codes, &y);
  return qk_conv_describe(&job, info);
}
