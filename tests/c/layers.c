/* One trial of each operator that has weights. */
#include <pthread.h>

#include "arguments.h"

static bool describe_layer(trial *t, qkern_conv_params *p, bool linear) {
  size_t kind = pick(t, 0, 3), side = linear || kind == 0 ? 1 : pick(t, 0, 1) ? 3 : 0;
  size_t groups = linear || kind < 2 ? 1 : kind == 2 ? pick(t, 2, 3) : pick(t, 2, 40);
  bool depthwise = !linear && kind == 3, plain = linear || pick(t, 0, 1);
  *p = (qkern_conv_params){.groups = misbehave(t) ? size(t, 0, 5) : groups};
  p->in_channels = groups * (depthwise ? 1 : size(t, t->large ? 16 : 1, 40));
  p->out_channels = groups * (depthwise ? 1 + !pick(t, 0, 3) : size(t, t->large ? 16 : 1, 40));
  p->kernel_height = size(t, side ? side : 1, side ? side : 5);
  p->kernel_width = size(t, side ? side : 1, side ? side : 5);
  size_t *steps[] = {&p->stride_height, &p->stride_width, &p->dilation_height, &p->dilation_width};
  size_t *pads[] = {&p->pad_top, &p->pad_bottom, &p->pad_left, &p->pad_right};
  for (size_t i = 0; i < 4; i++) {
    *steps[i] = size(t, 1, plain ? 1 : 3);
    *pads[i] = size(t, 0, side == 1 && plain ? 0 : 3);
  }
  if (misbehave(t)) p->pad_top = p->stride_height = p->dilation_height = SIZE_MAX >> pick(t, 3, 30);
  if (misbehave(t)) p->pad_left = p->stride_width = p->dilation_width = SIZE_MAX >> pick(t, 3, 30);

  size_t inputs = p->groups ? p->in_channels / p->groups : 0, n = p->out_channels;
  qkern_tensor w = {NULL, n, p->kernel_height, p->kernel_width, inputs, QKERN_INT8, 1, 0};
  if (n > 4096 || !fill(t, &w)) return false;
  p->weights = w.data;
  p->weight_dtype = integer(t, (qkern_dtype)pick(t, QKERN_UINT8, QKERN_INT8));
  p->bias_dtype = integer(t, linear || pick(t, 0, 1) ? QKERN_FLOAT32 : QKERN_INT32);
  float *scales = random_bytes(t, 4 * n);
  int32_t *zero_points = random_bytes(t, 4 * n), *bias = random_bytes(t, 4 * n);
  for (size_t c = 0; c < n; c++) {
    scales[c] = c ? 0.002f : scale(t) / 64;
    zero_points[c] = c ? (int32_t)(c % 100) : zero_point(t, p->weight_dtype);
    bias[c] = c ? bias[c] >> 18 : integer(t, 0);
    float offset = c ? (float)bias[c] / 4096 : real(t, 1);
    if (p->bias_dtype == QKERN_FLOAT32) memcpy(&bias[c], &offset, 4);
  }
  p->weight_scales = OR_NULL(t, scales);
  p->weight_zero_points = pick(t, 0, 2) ? NULL : zero_points;
  p->bias = pick(t, 0, 3) ? bias : NULL;
  size_t most_flags = linear ? QKERN_CLAMP : QKERN_TFLITE_ROUNDING | QKERN_CLAMP;
  p->flags = (uint32_t)integer(t, (int32_t)pick(t, 0, most_flags));
  p->output_min = real(t, 0);
  p->output_max = real(t, 6);
  return true;
}

typedef struct layer_call {
  qkern_status (*run)(const struct layer_call *);
  const qkern_context *context;
  void *layer;
  qkern_tensor x, y;
  qkern_status status;
  int32_t per_row;
} layer_call;

static qkern_status run_conv(const layer_call *c) {
  return qkern_conv_run(c->context, c->layer, &c->x, &c->y);
}

static qkern_status run_transposed(const layer_call *c) {
  return qkern_conv_transpose_run(c->context, c->layer, &c->x, &c->y);
}

static qkern_status run_dynamic(const layer_call *c) {
  return qkern_dynamic_run(c->context, c->layer, &c->x, &c->y, c->per_row);
}

static void *run_call(void *argument) {
  layer_call *call = argument;
  call->status = call->run(call);
  return NULL;
}

enum { CALLS = 3 };

/* Several calls of one layer, each with its own shape and scales. */
static void run_calls(trial *t, layer_call *calls, size_t count) {
  pthread_t threads[CALLS];
  bool started[CALLS];
  for (size_t i = 0; i < count; i++)
    if (!(started[i] = t->concurrent && !pthread_create(&threads[i], NULL, run_call, &calls[i])))
      run_call(&calls[i]);
  for (size_t i = 0; i < count; i++) {
    if (started[i]) pthread_join(threads[i], NULL);
    if (calls[i].status) qkern_find_target("", &(const qkern_target *){0}); /* a message here too */
    finish(t, calls[i].status, &calls[i].y);
  }
}

static layer_call describe_call(trial *t, void *layer, size_t channels) {
  layer_call call = {.context = &t->context, .layer = OR_NULL(t, layer)};
  call.x = describe(t, misbehave(t) ? size(t, 0, 9) : channels);
  call.y = requantized(t, call.x);
  if (pick(t, 0, 5) == 0) call.y.dtype = QKERN_INT32;
  return call;
}

void conv(trial *t) {
  qkern_conv_params p;
  qkern_conv *layer;
  qkern_conv_info info;
  if (!describe_layer(t, &p, false)) return;
  if (!ok(t, qkern_conv_create(&t->context, OR_NULL(t, &p), OR_NULL(t, &layer)))) return;
  layer_call calls[CALLS];
  size_t count = 0;
  for (size_t i = 0; i < CALLS; i++) {
    layer_call *c = &calls[count];
    *c = describe_call(t, layer, p.in_channels);
    c->run = run_conv;
    if (pick(t, 0, 3) == 0) ok(t, qkern_conv_prepare(c->layer, &c->x, OR_NULL(t, &info)));
    count +=
        ok(t, qkern_conv_shape(layer, &c->x, &c->y)) && fill(t, &c->x) && prepare_output(t, &c->y);
  }
  run_calls(t, calls, count);
  qkern_conv_destroy(layer);
}

void conv_transpose(trial *t) {
  qkern_conv_params p;
  qkern_conv_transpose *layer;
  qkern_conv_info info;
  if (!describe_layer(t, &p, false)) return;
  qkern_conv_transpose_params q = {p.in_channels,
                                   p.out_channels,
                                   p.groups,
                                   p.kernel_height,
                                   p.kernel_width,
                                   p.stride_height,
                                   p.stride_width,
                                   p.dilation_height,
                                   p.dilation_width,
                                   p.pad_top,
                                   p.pad_bottom,
                                   p.pad_left,
                                   p.pad_right,
                                   size(t, 0, p.stride_height > 1),
                                   size(t, 0, p.dilation_width > 1),
                                   p.weights,
                                   p.weight_scales,
                                   p.weight_zero_points,
                                   p.bias,
                                   p.weight_dtype,
                                   p.bias_dtype,
                                   p.flags,
                                   p.output_min,
                                   p.output_max};
  if (!ok(t, qkern_conv_transpose_create(&t->context, OR_NULL(t, &q), OR_NULL(t, &layer)))) return;
  layer_call calls[CALLS];
  size_t count = 0;
  for (size_t i = 0; i < CALLS; i++) {
    layer_call *c = &calls[count];
    *c = describe_call(t, layer, p.in_channels);
    c->run = run_transposed;
    if (pick(t, 0, 3) == 0) ok(t, qkern_conv_transpose_prepare(c->layer, &c->x, OR_NULL(t, &info)));
    count += ok(t, qkern_conv_transpose_shape(layer, &c->x, &c->y)) && fill(t, &c->x) &&
             prepare_output(t, &c->y);
  }
  run_calls(t, calls, count);
  qkern_conv_transpose_destroy(layer);
}

void dynamic(trial *t) {
  qkern_conv_params p;
  qkern_dynamic *layer;
  qkern_conv_info info;
  if (!describe_layer(t, &p, true)) return;
  if (!ok(t, qkern_dynamic_create(&t->context, OR_NULL(t, &p), OR_NULL(t, &layer)))) return;
  layer_call calls[CALLS];
  size_t count = 0;
  for (size_t i = 0; i < CALLS; i++) {
    layer_call *c = &calls[count];
    *c = describe_call(t, layer, p.in_channels);
    c->run = run_dynamic;
    c->per_row = integer(t, (int32_t)pick(t, 0, 1));
    c->x.dtype = integer(t, QKERN_FLOAT32);
    c->y.dtype = integer(t, QKERN_FLOAT32);
    c->y.channels = p.out_channels;
    if (pick(t, 0, 3) == 0) ok(t, qkern_dynamic_prepare(c->layer, &c->x, OR_NULL(t, &info)));
    count += fill(t, &c->x) && prepare_output(t, &c->y);
  }
  run_calls(t, calls, count);
  qkern_dynamic_destroy(layer);
}
