/* The public convolution: checks its arguments, and keeps the plain weights. */
#include <math.h>

#include "conv/recast.h"

static qkern_status check_params(const qkern_conv_params *p) {
  const struct {
    const char *name;
    size_t value, least;
  } sizes[] = {
#define SIZE(field, least) {#field, p->field, least}
      SIZE(in_channels, 1),   SIZE(out_channels, 1),    SIZE(groups, 1),
      SIZE(kernel_height, 1), SIZE(kernel_width, 1),    SIZE(stride_height, 1),
      SIZE(stride_width, 1),  SIZE(dilation_height, 1), SIZE(dilation_width, 1),
      SIZE(pad_top, 0),       SIZE(pad_bottom, 0),      SIZE(pad_left, 0),
      SIZE(pad_right, 0),
#undef SIZE
  };
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
    QK_REQUIRE(sizes[i].value >= sizes[i].least && sizes[i].value <= QK_MAX_SIZE,
               "%s is %zu; it must be from %zu to %zu", sizes[i].name, sizes[i].value,
               sizes[i].least, QK_MAX_SIZE);
  QK_REQUIRE(p->in_channels % p->groups == 0 && p->out_channels % p->groups == 0,
             "groups is %zu; it must divide the %zu input and %zu output channels", p->groups,
             p->in_channels, p->out_channels);
  size_t taps = qk_mul(p->kernel_height, p->kernel_width);
  QK_REQUIRE(qk_mul(taps, qk_mul(p->in_channels / p->groups, p->out_channels)) <= QK_MAX_SIZE,
             "the weights are too large");
  QK_REQUIRE(p->weights && p->weight_scales, "weights or weight_scales is NULL");
  QK_REQUIRE(qk_is_code(p->weight_dtype), "weights must be uint8 or int8");
  QK_REQUIRE(!p->bias || p->bias_dtype == QKERN_INT32 || p->bias_dtype == QKERN_FLOAT32,
             "bias must be int32 or float32");
  uint32_t known =
      QKERN_CLAMP | QKERN_ONNX_MULTIPLIER | QKERN_TFLITE_ROUNDING | QK_ONE_QUANTIZATION;
  QK_REQUIRE(!(p->flags & ~known), "unknown flags, %#x", (unsigned)p->flags);
  QK_REQUIRE(!(p->flags & QKERN_ONNX_MULTIPLIER) || !(p->flags & QKERN_TFLITE_ROUNDING),
             "flags has both QKERN_ONNX_MULTIPLIER and QKERN_TFLITE_ROUNDING");
  QK_REQUIRE(!(p->flags & QKERN_CLAMP) || p->output_min <= p->output_max,
             "the activation's range, %g to %g, is empty", (double)p->output_min,
             (double)p->output_max);
  return QKERN_OK;
}

static qkern_status check_sums(qk_magnitudes sums, size_t c) {
  QK_REQUIRE(sums.positive <= QK_HEAVIEST_FILTER && sums.negative <= QK_HEAVIEST_FILTER,
             "the sum of output channel %zu could overflow int32: its weights of one sign add up "
             "to more than %d; split the layer's inputs",
             c, QK_HEAVIEST_FILTER);
  return QKERN_OK;
}

static qkern_status load_channel(qkern_conv *conv, const qkern_conv_params *p, size_t c,
                                 bool runs_whole) {
  qk_channel *channel = &conv->channels[c];
  uint8_t flip = qk_flip(p->weight_dtype) ^ 0x80;
  size_t own = p->flags & QK_ONE_QUANTIZATION ? 0 : c;
  int64_t zero_point = (int64_t)(p->weight_zero_points ? p->weight_zero_points[own] : 0) - flip;
  QK_REQUIRE(zero_point >= INT8_MIN && zero_point <= INT8_MAX,
             "weight zero point %zu is %d, outside the weights' type", c, (int)(zero_point + flip));
  channel->zero_point = (int32_t)zero_point;
  conv->has_zero_points |= zero_point != 0;
  channel->scale = p->weight_scales[own];
  QK_REQUIRE(qk_is_scale(channel->scale), "weight scale %zu is %g; it must be positive and finite",
             c, (double)channel->scale);
  channel->bias = !p->bias                       ? 0
                  : p->bias_dtype == QKERN_INT32 ? (double)((const int32_t *)p->bias)[c]
                                                 : (double)((const float *)p->bias)[c];
  QK_REQUIRE(qk_is_finite(channel->bias), "bias %zu is %g; it must be finite", c, channel->bias);

  qk_magnitudes sums = qk_weigh_filter(conv, c);
  uint64_t most = QK_HEAVIEST_FILTER;
  if (runs_whole) QK_TRY(check_sums(sums, c));
  channel->positive = (uint32_t)(sums.positive < most ? sums.positive : most);
  channel->negative = (uint32_t)(sums.negative < most ? sums.negative : most);
  channel->weight_sum = (int32_t)channel->positive - (int32_t)channel->negative;
  return QKERN_OK;
}

/* A folder that an earlier release wrote has no kernels for TFLite's rounding. */
static const qkern_target *target_for(const qkern_context *context, uint32_t flags) {
  const qkern_target *target = qk_target(context);
  qk_query own = {.role = QK_GEMM_TFLITE, .not_borrowed = true};
  while (flags & QKERN_TFLITE_ROUNDING && target->base && !qk_find_kernel(target, &own))
    target = target->base;
  return target;
}

/* All but its weights and its channels. NULL if there is no memory. */
static qkern_conv *new_conv(const qkern_target *target, const qkern_conv_params *p,
                            bool keeps_weights) {
  size_t depth = p->kernel_height * p->kernel_width * (p->in_channels / p->groups);
  size_t size = sizeof(qkern_conv);
  size_t packed = qk_reserve(&size, QK_MAX_ALGORITHMS * sizeof(_Atomic(qk_packed *)));
  size_t recasts = qk_reserve(&size, QK_MOST_RECASTS * sizeof(_Atomic(struct qk_kept_recast *)));
  size_t channels = qk_reserve(&size, qk_mul(p->out_channels, sizeof(qk_channel)));
  size_t weights = qk_reserve(&size, keeps_weights ? p->out_channels * depth : 0);
  qkern_conv *conv = qk_allocate(size);
  if (!conv) return NULL;
  *conv = (qkern_conv){
      .target = target,
      .params = *p,
      .group_inputs = p->in_channels / p->groups,
      .group_outputs = p->out_channels / p->groups,
      .depth = depth,
      .weights = keeps_weights ? qk_at(conv, weights) : p->weights,
      .channels = qk_at(conv, channels),
      .packed = qk_at(conv, packed),
      .recasts = qk_at(conv, recasts),
  };
  conv->params.weights = conv->params.bias = NULL;
  conv->params.weight_scales = NULL;
  conv->params.weight_zero_points = NULL;
  if (!p->bias) conv->params.bias_dtype = QKERN_INT32;
  if (!(p->flags & QKERN_CLAMP)) {
    conv->params.output_min = -INFINITY;
    conv->params.output_max = INFINITY;
  }
  for (size_t i = 0; i < QK_MAX_ALGORITHMS; i++) atomic_init(&conv->packed[i], NULL);
  for (size_t i = 0; i < QK_MOST_RECASTS; i++) atomic_init(&conv->recasts[i], NULL);
  return conv;
}

static qkern_status create(const qkern_context *context, const qkern_conv_params *p,
                           bool runs_whole, bool keeps_weights, qkern_conv **result) {
  QK_REQUIRE(p && result, "params or conv is NULL");
  *result = NULL;
  QK_TRY(check_params(p));
  qkern_conv *conv = new_conv(target_for(context, p->flags), p, keeps_weights);
  if (!conv) return qk_no_memory();
  if (keeps_weights)
    qk_copy_weights((int8_t *)conv->weights, p->weights, p->out_channels * conv->depth,
                    qk_flip(p->weight_dtype) ^ 0x80);

  qkern_status status = QKERN_OK;
  for (size_t c = 0; c < p->out_channels && status == QKERN_OK; c++)
    status = load_channel(conv, p, c, runs_whole);
  if (!keeps_weights) conv->weights = NULL;
  if (status == QKERN_OK)
    *result = conv;
  else
    qk_release(conv);
  return status;
}

qkern_status qkern_conv_create(const qkern_context *context, const qkern_conv_params *p,
                               qkern_conv **result) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_conv_create(context, p, result));
  return create(context, p, true, true, result);
}

qkern_status qk_conv_create_for_parts(const qkern_context *context, const qkern_conv_params *p,
                                      qkern_conv **result) {
  return create(context, p, false, true, result);
}

qkern_status qk_conv_create_without_weights(const qkern_context *context,
                                            const qkern_conv_params *p, qkern_conv **result) {
  return create(context, p, true, false, result);
}

qkern_status qk_conv_create_like(const qkern_conv *like, const qkern_conv_params *shape,
                                 qkern_conv **result) {
  qkern_conv *conv = *result = new_conv(like->target, shape, true);
  if (!conv) return qk_no_memory();
  conv->params.bias_dtype = like->params.bias_dtype;
  conv->has_zero_points = like->has_zero_points;
  for (size_t c = 0; c < shape->out_channels; c++) {
    conv->channels[c] = like->channels[c % like->params.out_channels];
    memset(qk_at(conv->weights, c * conv->depth), conv->channels[c].zero_point, conv->depth);
  }
  return QKERN_OK;
}

qkern_status qk_conv_weigh_like(const qkern_conv *like, qkern_conv *conv) {
  for (size_t c = 0; c < conv->params.out_channels; c++) {
    qk_magnitudes sums = qk_weigh_filter(conv, c);
    QK_TRY(check_sums(sums, c % like->params.out_channels));
    conv->channels[c].weight_sum = (int32_t)sums.positive - (int32_t)sums.negative;
  }
  return QKERN_OK;
}

void qkern_conv_destroy(qkern_conv *conv) {
  if (!conv) return;
  qk_release_recasts(conv);
  qk_conv_release_packed(conv);
  qk_release(conv);
}

static qkern_status output_size(const char *axis, size_t size, size_t padding, size_t extent,
                                size_t stride, size_t *result) {
  size_t padded = qk_add(size, padding);
  QK_REQUIRE(size > 0, "the input's %s is 0", axis);
  QK_REQUIRE(padded <= QK_MAX_SIZE, "the padded %s is too large", axis);
  QK_REQUIRE(padded >= extent, "the input's padded %s is %zu, less than the kernel's %zu", axis,
             padded, extent);
  *result = (padded - extent) / stride + 1;
  return QKERN_OK;
}

qkern_status qkern_conv_shape(const qkern_conv *conv, const qkern_tensor *x, qkern_tensor *y) {
  QK_REQUIRE(conv && x && y, "conv, x or y is NULL");
  const qkern_conv_params *p = &conv->params;
  QK_REQUIRE(x->channels == p->in_channels, "x has %zu channels; the weights expect %zu",
             x->channels, p->in_channels);
  size_t height = 0, width = 0;
  QK_TRY(output_size("height", x->height, p->pad_top + p->pad_bottom,
                     qk_extent(p->kernel_height, p->dilation_height), p->stride_height, &height));
  QK_TRY(output_size("width", x->width, p->pad_left + p->pad_right,
                     qk_extent(p->kernel_width, p->dilation_width), p->stride_width, &width));
  y->batch = x->batch;
  y->height = height;
  y->width = width;
  y->channels = p->out_channels;
  return QKERN_OK;
}

qkern_status qk_check_layer_tensors(const qkern_tensor *x, const qkern_tensor *y) {
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_tensor("y", y));
  QK_REQUIRE(y->dtype == x->dtype || y->dtype == QKERN_INT32, "y must have x's dtype, or int32");
  return QKERN_OK;
}

static void space_pixels(qk_job *job, size_t y_pixel) {
  job->y_pixel = y_pixel;
  job->y_row = job->y.width * y_pixel;
  job->y_image = job->y.height * job->y_row;
}

qk_job qk_dense_job(const qkern_conv *conv, const qkern_tensor *x, const qkern_tensor *y) {
  const qkern_conv_params *p = &conv->params;
  qk_job job = {conv,
                conv->weights,
                *x,
                *y,
                .bounds = {p->output_min, p->output_max},
                .top = -(ptrdiff_t)p->pad_top,
                .left = -(ptrdiff_t)p->pad_left};
  space_pixels(&job, y->channels * qk_element_size(y->dtype));
  return job;
}

qkern_status qk_plan_conv(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_layer_step *step = o->params;
  QK_TRY(qk_check_layer_tensors(o->x, o->y));
  qk_job job = qk_dense_job(step->layer, o->x, o->y);
  job.weights = step->weights;
  job.bounds = step->bounds;
  job.runs_often = true;
  job.top = -(ptrdiff_t)step->pad_top, job.left = -(ptrdiff_t)step->pad_left;
  space_pixels(&job, step->y_pixel);
  QK_TRY(qk_plan_job(context, &job, plan));
  return *plan ? qk_fuse(context, o, (qk_conv_plan *)*plan) : QKERN_OK;
}

/* As the layer was created; its params are the layer. */
static qkern_status plan_whole(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  qkern_tensor expected;
  QK_TRY(qk_check_layer_tensors(o->x, o->y));
  QK_TRY(qkern_conv_shape(o->params, o->x, &expected));
  QK_TRY(qk_check_shape("y", o->y, &expected));
  qk_job job = qk_dense_job(o->params, o->x, o->y);
  return qk_plan_job(context, &job, plan);
}

qkern_status qkern_conv_run(const qkern_context *context, const qkern_conv *conv,
                            const qkern_tensor *x, const qkern_tensor *y) {
  return qk_run_once(context, plan_whole, &(qk_operands){y, x, NULL, conv});
}

qkern_status qkern_conv_prepare(const qkern_conv *conv, const qkern_tensor *x,
                                qkern_conv_info *info) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_conv_prepare(conv, x, info));
  QK_TRY(qk_check_description("x", x));
  QK_REQUIRE(info, "info is NULL");
  qkern_tensor y = *x;
  QK_TRY(qkern_conv_shape(conv, x, &y));
  QK_TRY(qk_check_description("the result", &y));
  qk_job job = qk_dense_job(conv, x, &y);
  return qk_conv_describe(&job, info);
}
