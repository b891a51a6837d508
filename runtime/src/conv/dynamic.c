/* Dynamic linear layers: scan, quantize, and a GEMM that writes floats. */
#include "conv/dynamic.h"

#include "floats/quantize.h"

#define SMALLEST_SCALE 6.1e-5

enum { TASKS_PER_WORKER = 4 };

struct qkern_dynamic {
  qkern_conv *conv;
  qk_dynamic_layer surveyed;
};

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
  qkern_bounds bounds = {conv->params.output_min, conv->params.output_max};
  *layer = (qkern_dynamic){conv, qk_survey_layer(conv, bounds)};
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

/* Its own tasks take rows of x. */
typedef struct {
  qk_dynamic_plan product;
  const qk_kernel *range, *quantize;
  size_t depth, task_rows, codes_at, spans_at;
  bool per_row;
} dynamic_plan;

static void scan_rows(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const dynamic_plan *p = plan;
  size_t first = task * p->task_rows, rows = qk_min(p->task_rows, p->product.rows - first);
  qk_span *span = (qk_span *)qk_at(run->scratch, p->spans_at) + task;
  (void)scratch;
  *span = (qk_span){0, 0};
  qk_scan(p->range, (const float *)run->x + first * p->depth, rows * p->depth, span);
}

/* A row with its own scale is quantized straight after its scan, while it is still in cache. */
static void quantize_rows(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const dynamic_plan *p = plan;
  qk_row_quantization q = qk_rows_in(&p->product, run);
  struct qk_quantize_args args = {0};
  size_t first = task * p->task_rows, end = qk_min(p->product.rows, first + p->task_rows);
  size_t together = p->per_row ? 1 : end - first;
  (void)scratch;
  for (size_t row = first; row < end; row += together) {
    const void *floats = (const float *)run->x + row * p->depth;
    if (p->per_row) {
      qk_span span = {0, 0};
      qk_scan(p->range, floats, p->depth, &span);
      cover(span, &q.scales[row], &q.zero_points[row]);
    }
    args.factor = 1 / q.scales[row];
    args.offset = q.zero_points[row];
    args.size = together * p->depth, args.x = floats;
    args.y = qk_at(run->scratch, p->codes_at + row * p->depth);
    qk_map_to_codes(p->quantize, &args, sizeof args, sizeof(float));
  }
}

static void cover_all_rows(const dynamic_plan *p, const qk_run *run) {
  qk_row_quantization q = qk_rows_in(&p->product, run);
  qk_run_tasks(&p->product.head, scan_rows, run);
  cover(qk_joined_span(qk_at(run->scratch, p->spans_at), p->product.head.tasks), q.scales,
        q.zero_points);
  qk_repeat_first_row(&p->product, run);
}

static qkern_status run_dynamic(const void *plan, const qk_run *run) {
  const dynamic_plan *p = plan;
  if (!p->per_row) cover_all_rows(p, run);
  qk_run_tasks(&p->product.head, quantize_rows, run);
  for (size_t row = 0; row < p->product.rows; row++)
    if (qk_rows_in(&p->product, run).scales[row] == 0) return qk_not_finite();
  return qk_run_dynamic_product(&p->product, run, run->scratch + p->codes_at);
}

static qkern_status result_of(const qk_dynamic_layer *layer, const qkern_tensor *x,
                              qkern_tensor *y) {
  QK_REQUIRE(layer, "layer is NULL");
  const qkern_conv_params *p = &layer->conv->params;
  QK_REQUIRE(x->channels == p->in_channels, "x has %zu channels; the weights expect %zu",
             x->channels, p->in_channels);
  *y = (qkern_tensor){NULL, x->batch, x->height, x->width, p->out_channels, QKERN_FLOAT32, 1, 0};
  return qk_check_description("the result", y);
}

typedef struct {
  const qk_dynamic_layer *layer;
  const int8_t *weights; /* for a layer that keeps none */
  bool per_row;
} dynamic_step;

static qkern_status plan_dynamic(const qkern_context *context, const qk_operands *o,
                                 qk_plan **plan) {
  const dynamic_step *step = o->params;
  const qkern_tensor *x = o->x;
  qkern_tensor expected;
  QK_TRY(qk_check_floats("x", x));
  QK_TRY(qk_check_floats("y", o->y));
  QK_TRY(result_of(step->layer, x, &expected));
  QK_TRY(qk_check_shape("y", o->y, &expected));
  if (!qk_elements(x)) return QKERN_OK;
  dynamic_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  const qkern_conv *conv = step->layer->conv;
  p->product.head.run = run_dynamic;
  p->per_row = step->per_row;
  p->range = qk_best_kernel(conv->target, QK_RANGE);
  p->quantize = qk_best_kernel(conv->target, QK_QUANTIZE);
  p->depth = x->channels, p->product.rows = qk_elements(x) / p->depth;
  size_t workers =
      qk_plan_workers(context, *plan, (p->per_row ? 0.4 : 0.2) * (double)qk_elements(x));
  p->task_rows = qk_divide_up(p->product.rows, workers > 1 ? workers * TASKS_PER_WORKER : 1);
  qk_plan_tasks(*plan, quantize_rows, qk_divide_up(p->product.rows, p->task_rows), 0);

  QK_TRY(qk_plan_dynamic_product(context, o, step->layer, step->weights, &p->product));
  size_t *size = &p->product.head.scratch_size;
  p->codes_at = qk_reserve(size, qk_elements(x));
  p->spans_at = qk_reserve(size, p->product.head.tasks * sizeof(qk_span));
  return QKERN_OK;
}

qkern_status qk_plan_dynamic(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_layer_step *given = o->params;
  qk_dynamic_layer layer = qk_survey_layer(given->layer, given->bounds);
  dynamic_step step = {&layer, given->weights, true};
  return plan_dynamic(context, &(qk_operands){o->y, o->x, NULL, &step}, plan);
}

qkern_status qkern_dynamic_run(const qkern_context *context, const qkern_dynamic *layer,
                               const qkern_tensor *x, const qkern_tensor *y, int32_t per_row) {
  dynamic_step step = {layer ? &layer->surveyed : NULL, NULL, per_row != 0};
  return qk_run_once(context, plan_dynamic, &(qk_operands){y, x, NULL, &step});
}

qkern_status qkern_dynamic_prepare(const qkern_dynamic *layer, const qkern_tensor *x,
                                   qkern_conv_info *info) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_dynamic_prepare(layer, x, info));
  qkern_tensor y;
  QK_TRY(qk_check_description("x", x));
  QK_TRY(result_of(layer ? &layer->surveyed : NULL, x, &y));
  QK_REQUIRE(info, "info is NULL");
  qkern_tensor codes = qk_codes_like(x);
  qk_job job = qk_dense_job(layer->conv, &codes, &y);
  return qk_conv_describe(&job, info);
}
