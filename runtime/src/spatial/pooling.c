/* The entry points of pooling: checking arguments, and where the windows lie. */
#include "spatial/pooling.h"

#include "core/layout_output.h"

#define MOST_AVERAGED ((size_t)INT32_MAX / 255)

qk_window qk_window_at(const qk_pool_axis *axis, size_t output) {
  if (axis->uneven) {
    uint64_t inputs = axis->inputs, outputs = axis->outputs;
    size_t first = (size_t)(output * inputs / outputs);
    size_t taps = (size_t)(((output + 1) * inputs + outputs - 1) / outputs) - first;
    return (qk_window){first, taps, taps};
  }
  size_t start = output * axis->stride, end = axis->before + axis->inputs;
  if (output >= axis->first_whole && output < axis->after_whole)
    return (qk_window){start - axis->before, axis->kernel, axis->kernel};
  size_t ends[] = {axis->before, end, end + axis->after}, taps[3]; /* before each of the ends */
  for (size_t i = 0; i < 3; i++)
    taps[i] =
        start < ends[i] ? qk_min(axis->kernel, qk_divide_up(ends[i] - start, axis->dilation)) : 0;
  size_t inside = taps[1] - taps[0];
  return (qk_window){inside ? start + taps[0] * axis->dilation - axis->before : 0, inside, taps[2]};
}

static qkern_status lay_out(const char *name, qk_pool_axis *a, bool ceil_mode) {
  QK_REQUIRE(a->kernel && a->stride && a->dilation,
             "the kernel, stride and dilation in %s are %zu, %zu and %zu; each must be at least 1",
             name, a->kernel, a->stride, a->dilation);
  size_t extent = qk_add(qk_mul(a->kernel - 1, a->dilation), 1);
  size_t padded = qk_add(a->inputs, qk_add(a->before, a->after));
  QK_REQUIRE(qk_max(qk_max(extent, padded), qk_max(a->stride, a->dilation)) <= QK_MAX_SIZE,
             "the kernel, stride, dilation or padding in %s is too large", name);
  size_t reach = padded + (ceil_mode ? a->stride - 1 : 0), end = a->before + a->inputs;
  QK_REQUIRE(a->inputs && reach >= extent,
             "the %s of x is %zu (%zu with padding), too small for a window that spans %zu", name,
             a->inputs, padded, extent);
  a->outputs = (reach - extent) / a->stride + 1;
  if (ceil_mode && (a->outputs - 1) * a->stride >= end) a->outputs--;
  a->after_whole = end < extent ? 0 : (end - extent) / a->stride + 1;
  a->first_whole = qk_min(qk_divide_up(a->before, a->stride), a->after_whole);
  return QKERN_OK;
}

static qkern_status lay_out_windows(const qkern_pool_params *p, const qkern_tensor *x,
                                    qk_pooling *job) {
  QK_REQUIRE(p, "params is NULL");
  QK_REQUIRE(!(p->flags & ~(uint32_t)(QKERN_CEIL_MODE | QKERN_EXCLUDE_PADDING)),
             "flags is %u; only QKERN_CEIL_MODE and QKERN_EXCLUDE_PADDING are allowed",
             (unsigned)p->flags);
  job->exclude_padding = p->flags & QKERN_EXCLUDE_PADDING;
  job->down = (qk_pool_axis){.inputs = x->height,
                             .kernel = p->kernel_height,
                             .stride = p->stride_height,
                             .dilation = p->dilation_height,
                             .before = p->pad_top,
                             .after = p->pad_bottom};
  job->across = (qk_pool_axis){.inputs = x->width,
                               .kernel = p->kernel_width,
                               .stride = p->stride_width,
                               .dilation = p->dilation_width,
                               .before = p->pad_left,
                               .after = p->pad_right};
  QK_TRY(lay_out("height", &job->down, p->flags & QKERN_CEIL_MODE));
  return lay_out("width", &job->across, p->flags & QKERN_CEIL_MODE);
}

static qkern_status lay_out_adaptive(const char *name, qk_pool_axis *a, size_t inputs,
                                     size_t outputs) {
  QK_REQUIRE(inputs && outputs && (qk_max(inputs, outputs) >> 16 >> 16) == 0,
             "the %s is %zu in x and %zu in y; both must be at least 1, and below 2^32", name,
             inputs, outputs);
  size_t size = inputs / outputs;
  *a = (qk_pool_axis){.inputs = inputs,
                      .outputs = outputs,
                      .kernel = size,
                      .stride = size,
                      .dilation = 1,
                      .uneven = inputs % outputs != 0};
  if (a->uneven)
    a->kernel += 2;
  else
    a->after_whole = outputs;
  return QKERN_OK;
}

static qkern_tensor result_of(const qk_pooling *job, const qkern_tensor *x) {
  qkern_tensor y = *x;
  y.data = NULL, y.height = job->down.outputs, y.width = job->across.outputs;
  return y;
}

qkern_status qkern_pool_shape(const qkern_pool_params *params, const qkern_tensor *x,
                              qkern_tensor *y) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_pool_shape(params, x, y));
  qk_pooling job;
  QK_TRY(qk_check_description("x", x));
  QK_REQUIRE(y, "y is NULL");
  QK_TRY(lay_out_windows(params, x, &job));
  qkern_tensor result = result_of(&job, x);
  QK_TRY(qk_check_description("the result", &result));
  *y = result;
  return QKERN_OK;
}

static qkern_status start_plan(const qk_operands *o, qk_role role, qk_plan **plan) {
  QK_TRY(qk_check_codes("x", o->x));
  QK_TRY(qk_check_codes("y", o->y));
  QK_REQUIRE(o->y->dtype == o->x->dtype, "y must have the dtype of x");
  qk_pooling *job = qk_new_plan(sizeof *job, plan);
  if (!job) return qk_no_memory();
  job->x = *o->x, job->y = *o->y, job->role = role;
  return QKERN_OK;
}

static qkern_status check_result(const qk_pooling *job) {
  qkern_tensor expected = result_of(job, &job->x);
  return qk_check_shape("y", &job->y, &expected);
}

qkern_status qk_plan_max_pool(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_tensor *x = o->x, *y = o->y;
  QK_TRY(start_plan(o, o->other ? QK_ARGMAXPOOL : QK_MAXPOOL, plan));
  qk_pooling *job = (qk_pooling *)*plan;
  QK_REQUIRE(y->scale == x->scale && y->zero_point == x->zero_point,
             "y must have the scale and zero point of x");
  QK_TRY(lay_out_windows(o->params, x, job));
  if (o->other) {
    QK_REQUIRE(qk_mul(qk_elements(y), sizeof(int64_t)) <= QK_MAX_SIZE, "indices is too large");
    QK_REQUIRE((qk_mul(x->height, x->width) >> 16 >> 16) == 0,
               "x has planes of %zu x %zu; indices need fewer than 2^32 pixels", x->height,
               x->width);
  }
  QK_TRY(check_result(job));
  if (!qk_elements(y)) return QKERN_OK;
  if (!o->other) qk_prefer_split(context, job, QK_MAXPOOL);
  qk_plan_pool_rows(context, job);
  return QKERN_OK;
}

qkern_status qk_start_average(const qk_operands *o, const qkern_pool_params *windows, qk_role role,
                              qk_plan **plan) {
  QK_TRY(start_plan(o, role, plan));
  return lay_out_windows(windows, o->x, (qk_pooling *)*plan);
}

qkern_status qk_finish_average(const qkern_context *context, qk_pooling *job, size_t most_taps) {
  size_t rows = qk_min(job->down.kernel, job->down.inputs);
  size_t columns = qk_min(job->across.kernel, job->across.inputs);
  QK_REQUIRE(qk_mul(rows, columns) <= most_taps,
             "a window of %zu x %zu is too large to average; at most %zu codes are allowed", rows,
             columns, most_taps);
  qk_fill_code_output(&job->output, qk_flip(job->y.dtype), qk_unsigned_zero(&job->y), 0, 255);
  QK_TRY(check_result(job));
  if (!qk_elements(&job->y) || qk_prefer_planes(context, job)) return QKERN_OK;
  qk_prefer_split(context, job, QK_SUMPOOL);
  if (!job->splitter) QK_TRY(qk_prefer_picking(context, job));
  qk_plan_pool_rows(context, job);
  return QKERN_OK;
}

static void scale_in_floats(const qk_pooling *job, double with_padding, struct qk_pool_args *args) {
  size_t taps = args->rows * args->columns;
  float count = (float)(job->exclude_padding ? (double)taps : with_padding);
  float from = job->x.scale, to = job->y.scale, divisor = to * count;
  float ratio = divisor <= FLT_MAX ? from / divisor : from / to / count;
  args->bias = -(int32_t)taps * qk_unsigned_zero(&job->x);
  /* More saturates alike, and infinity times 0 is no number. */
  args->multiplier = ratio < 256 ? ratio : 256;
}

static qkern_status finish_average(const qkern_context *context, qk_pooling *job) {
  job->scale = scale_in_floats, job->of_sums = QK_ROUND_SUMS;
  return qk_finish_average(context, job, MOST_AVERAGED);
}

qkern_status qk_plan_average_pool(const qkern_context *context, const qk_operands *o,
                                  qk_plan **plan) {
  QK_TRY(qk_start_average(o, o->params, QK_AVGPOOL, plan));
  return finish_average(context, (qk_pooling *)*plan);
}

static qkern_status plan_adaptive(const qkern_context *context, const qk_operands *o,
                                  qk_plan **plan) {
  QK_TRY(start_plan(o, QK_AVGPOOL, plan));
  qk_pooling *job = (qk_pooling *)*plan;
  QK_TRY(lay_out_adaptive("height", &job->down, o->x->height, o->y->height));
  QK_TRY(lay_out_adaptive("width", &job->across, o->x->width, o->y->width));
  return finish_average(context, job);
}

qkern_status qkern_max_pool(const qkern_context *context, const qkern_pool_params *params,
                            const qkern_tensor *x, const qkern_tensor *y, int64_t *indices) {
  const qkern_tensor *other = indices ? &(qkern_tensor){.data = indices} : NULL;
  return qk_run_once(context, qk_plan_max_pool, &(qk_operands){y, x, other, params});
}

qkern_status qkern_avg_pool(const qkern_context *context, const qkern_pool_params *params,
                            const qkern_tensor *x, const qkern_tensor *y) {
  return qk_run_once(context, qk_plan_average_pool, &(qk_operands){y, x, NULL, params});
}

qkern_status qkern_adaptive_avg_pool(const qkern_context *context, const qkern_tensor *x,
                                     const qkern_tensor *y) {
  return qk_run_once(context, plan_adaptive, &(qk_operands){y, x, NULL, NULL});
}
