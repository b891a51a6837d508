/* One trial of each operator. Arguments may be wrong in any way that the library can see, but no
 * buffer is smaller than a possible description of it says. */
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "exercise.h"

#define ONE_OF(t, array) (array)[pick(t, 0, sizeof(array) / sizeof *(array) - 1)]
#define OR_NULL(t, pointer) (misbehave(t) && misbehave(t) ? NULL : (pointer))

enum { MOST_ELEMENTS = 1 << 21 };

static size_t size(trial *t, size_t low, size_t high) {
  static const size_t odd[] = {0, 1, 255, 65536, INT32_MAX, UINT32_MAX, SIZE_MAX / 16,
                               SIZE_MAX / 4, SIZE_MAX / 4 + 1, SIZE_MAX / 2, SIZE_MAX};
  return misbehave(t) ? ONE_OF(t, odd) : pick(t, low, high);
}

static float real(trial *t, float usual) {
  static const float odd[] = {0, -1, 1e-45f, FLT_MIN, 1e-20f, 1e20f, FLT_MAX, INFINITY, NAN};
  return misbehave(t) ? ONE_OF(t, odd) : usual;
}

static int32_t integer(trial *t, int32_t usual) {
  static const int32_t odd[] = {INT32_MIN, -129, -1, 0, 1, 2, 3, 7, 128, 256, INT32_MAX};
  return misbehave(t) ? ONE_OF(t, odd) : usual;
}

static float scale(trial *t) { return real(t, (float)pick(t, 1, 1000) / 4096); }

static int32_t zero_point(trial *t, qkern_dtype dtype) {
  return integer(t, (int32_t)pick(t, 0, 255) - (dtype == QKERN_INT8 ? 128 : 0));
}

static double elements(const qkern_tensor *x) {
  return (double)x->batch * (double)x->height * (double)x->width * (double)x->channels;
}

static size_t bytes(const qkern_tensor *x) {
  return (size_t)elements(x) * (x->dtype == QKERN_UINT8 || x->dtype == QKERN_INT8 ? 1 : 4);
}

/* Like x, with its own scale and zero point. */
static qkern_tensor requantized(trial *t, qkern_tensor x) {
  x.dtype = integer(t, x.dtype);
  x.scale = scale(t);
  x.zero_point = zero_point(t, x.dtype);
  return x;
}

static qkern_tensor describe(trial *t, size_t channels) {
  size_t low = t->large ? 24 : 1, high = t->large ? 48 : 12;
  qkern_tensor x = {.batch = size(t, 1, 2), .channels = channels};
  x.height = size(t, low, high);
  x.width = size(t, low, high);
  x.dtype = (qkern_dtype)pick(t, QKERN_UINT8, QKERN_INT8);
  return requantized(t, x);
}

static qkern_tensor any_tensor(trial *t) {
  return describe(t, t->large ? size(t, 100, 200) : pick(t, 0, 3) ? size(t, 1, 70) : 1);
}

/* Gives x its data. False if x is possible, and too large for a test. */
static bool fill(trial *t, qkern_tensor *x) {
  bool impossible = elements(x) > (double)SIZE_MAX;
  if (elements(x) > MOST_ELEMENTS && !impossible) return false;
  x->data = random_bytes(t, impossible ? 1 : bytes(x));
  for (size_t i = 0; x->dtype == QKERN_FLOAT32 && !impossible && i < bytes(x) / 4; i++)
    ((float *)x->data)[i] = i == 5 ? real(t, 0) : (float)((int32_t *)x->data)[i] * 0x1p-27f;
  x->data = OR_NULL(t, x->data);
  return true;
}

static bool prepare_output(trial *t, qkern_tensor *y) {
  if (misbehave(t)) y->width = size(t, 0, 12);
  if (!fill(t, y)) return false;
  if (y->data && elements(y) <= MOST_ELEMENTS) memset(y->data, t->rubbish, bytes(y));
  return true;
}

static void finish(trial *t, qkern_status status, const qkern_tensor *y) {
  if (ok(t, status)) record(t, y->data, bytes(y));
}

/* ---- Layers ---- */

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
  p->flags = (uint32_t)integer(t, (int32_t)pick(t, 0, linear ? 1 : 3));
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

static void conv(trial *t) {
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
    count += ok(t, qkern_conv_shape(layer, &c->x, &c->y)) && fill(t, &c->x) &&
             prepare_output(t, &c->y);
  }
  run_calls(t, calls, count);
  qkern_conv_destroy(layer);
}

static void conv_transpose(trial *t) {
  qkern_conv_params p;
  qkern_conv_transpose *layer;
  qkern_conv_info info;
  if (!describe_layer(t, &p, false)) return;
  qkern_conv_transpose_params q = {
      p.in_channels, p.out_channels, p.groups, p.kernel_height, p.kernel_width,
      p.stride_height, p.stride_width, p.dilation_height, p.dilation_width,
      p.pad_top, p.pad_bottom, p.pad_left, p.pad_right,
      size(t, 0, p.stride_height > 1), size(t, 0, p.dilation_width > 1),
      p.weights, p.weight_scales, p.weight_zero_points, p.bias, p.weight_dtype, p.bias_dtype,
      p.flags, p.output_min, p.output_max};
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

static void dynamic(trial *t) {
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

/* ---- Pooling and layout ---- */

static bool describe_pool(trial *t, qkern_pool_params *p, qkern_tensor *x, qkern_tensor *y) {
  size_t spread = pick(t, 0, 3) ? 1 : 2;
  *p = (qkern_pool_params){size(t, 1, 5), size(t, 1, 5), size(t, 1, 3), size(t, 1, 3),
                           size(t, 1, spread), size(t, 1, spread),
                           size(t, 0, 2), size(t, 0, 2), size(t, 0, 2), size(t, 0, 2),
                           (uint32_t)integer(t, (int32_t)pick(t, 0, 3))};
  if (misbehave(t)) p->pad_top = p->stride_height = p->kernel_height = SIZE_MAX >> pick(t, 3, 30);
  if (misbehave(t)) p->pad_left = p->stride_width = p->dilation_width = SIZE_MAX >> pick(t, 3, 30);
  *x = any_tensor(t);
  return ok(t, qkern_pool_shape(OR_NULL(t, p), OR_NULL(t, x), OR_NULL(t, y))) && fill(t, x);
}

static void max_pool(trial *t) {
  qkern_pool_params p;
  qkern_tensor x, y;
  if (!describe_pool(t, &p, &x, &y) || !prepare_output(t, &y)) return;
  size_t room = elements(&y) <= MOST_ELEMENTS ? 8 * (size_t)elements(&y) : 8;
  int64_t *indices = pick(t, 0, 2) ? NULL : random_bytes(t, room);
  finish(t, qkern_max_pool(&t->context, OR_NULL(t, &p), OR_NULL(t, &x), &y, indices), &y);
  if (indices && !t->failure) record(t, indices, room);
}

static void avg_pool(trial *t) {
  qkern_pool_params p;
  qkern_tensor x, y;
  if (!describe_pool(t, &p, &x, &y)) return;
  y = pick(t, 0, 1) ? y : requantized(t, y);
  if (prepare_output(t, &y)) finish(t, qkern_avg_pool(&t->context, &p, OR_NULL(t, &x), &y), &y);
}

static void adaptive_avg_pool(trial *t) {
  qkern_tensor x = any_tensor(t), y = requantized(t, x);
  y.height = size(t, 1, 7);
  y.width = size(t, 1, 7);
  if (fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_adaptive_avg_pool(&t->context, OR_NULL(t, &x), OR_NULL(t, &y)), &y);
}

static void transpose(trial *t) {
  qkern_tensor x = any_tensor(t), y = x;
  y.height = x.width;
  y.width = x.height;
  if (fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_transpose(&t->context, OR_NULL(t, &x), OR_NULL(t, &y)), &y);
}

static void pad(trial *t) {
  qkern_tensor x = any_tensor(t), y = x;
  size_t *sizes[] = {&y.batch, &y.height, &y.width, &y.channels};
  qkern_pad_axis axes[4];
  for (size_t i = 0; i < 4; i++) {
    axes[i] = (qkern_pad_axis){*sizes[i], 0, 0};
    if (pick(t, 0, 1)) continue;
    axes[i].before = (ptrdiff_t)(size(t, 0, 4) - 1);
    axes[i].after = (ptrdiff_t)(misbehave(t) ? -(size_t)axes[i].before : size(t, 0, 4) - 1);
    *sizes[i] += (size_t)axes[i].before + (size_t)axes[i].after;
  }
  size_t rank = misbehave(t) ? (pick(t, 0, 1) ? pick(t, 0, 3) : 65) : 4;
  qkern_pad_params p = {OR_NULL(t, axes), rank, integer(t, (int32_t)pick(t, 0, 2)), real(t, 0.5f)};
  if (fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_pad(&t->context, OR_NULL(t, &p), OR_NULL(t, &x), &y), &y);
}

static void concat(trial *t) {
  qkern_tensor y = any_tensor(t), inputs[4];
  size_t count = pick(t, !t->hostile, 4), axis = pick(t, 0, 3), total = 0;
  size_t *sizes[] = {&y.batch, &y.height, &y.width, &y.channels}, usual = *sizes[axis];
  for (size_t i = 0; i < count; i++) {
    total += *sizes[axis] = size(t, 0, usual < 100 ? usual : 100);
    inputs[i] = pick(t, 0, 1) ? y : requantized(t, y);
    if (!fill(t, &inputs[i])) return;
  }
  *sizes[axis] = total;
  if (prepare_output(t, &y))
    finish(t, qkern_concat(&t->context, OR_NULL(t, inputs), count, size(t, axis, axis), &y), &y);
}

/* ---- Element by element ---- */

static void convert(trial *t) {
  qkern_tensor codes = any_tensor(t), floats = codes, back;
  floats.dtype = integer(t, QKERN_FLOAT32);
  size_t sizes[] = {codes.batch, codes.height, codes.width, codes.channels};
  size_t dimension = size(t, 0, 3), n = dimension < 4 ? sizes[dimension] : 1;
  back = floats;
  if (n > 4096 || !fill(t, &floats) || !prepare_output(t, &codes) || !prepare_output(t, &back) ||
      codes.width != floats.width)
    return;
  float *scales = random_bytes(t, 4 * n);
  int32_t *zero_points = random_bytes(t, 4 * n);
  for (size_t i = 0; i < n; i++) {
    scales[i] = i ? 0.1f : scale(t);
    zero_points[i] = i ? 7 : zero_point(t, codes.dtype);
  }
  qkern_per_axis axis = {dimension, OR_NULL(t, scales), OR_NULL(t, zero_points)};
  const qkern_per_axis *per_axis = pick(t, 0, 1) ? &axis : NULL;
  size_t room = per_axis ? 4 * n : 4;
  float *low = random_bytes(t, room), *high = random_bytes(t, room);
  if (ok(t, qkern_range(&t->context, OR_NULL(t, &floats), per_axis, OR_NULL(t, low), high))) {
    record(t, low, room);
    record(t, high, room);
  }
  qkern_status status = qkern_quantize(&t->context, &floats, OR_NULL(t, &codes), per_axis);
  finish(t, status, &codes);
  if (status == QKERN_OK)
    finish(t, qkern_dequantize(&t->context, OR_NULL(t, &codes), &back, per_axis), &back);
}

static void activation(trial *t) {
  qkern_tensor x = any_tensor(t), y = requantized(t, x);
  qkern_activation a = {integer(t, (int32_t)pick(t, 0, QKERN_LEAKY_RELU)), real(t, 0.1f)};
  void *table = random_bytes(t, 256);
  if (ok(t, qkern_activation_table(OR_NULL(t, &a), &x, OR_NULL(t, &y), OR_NULL(t, table))) &&
      fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_lookup(&t->context, OR_NULL(t, &x), &y, OR_NULL(t, table)), &y);
}

static void clamp(trial *t) {
  qkern_tensor x = any_tensor(t), y = x;
  qkern_bounds bounds = {real(t, -1), real(t, 6)};
  if (fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_clamp(&t->context, OR_NULL(t, &x), &y, OR_NULL(t, &bounds)), &y);
}

static void add_or_mul(trial *t) {
  qkern_tensor y = any_tensor(t), x[2];
  for (size_t i = 0; i < 2; i++) {
    x[i] = requantized(t, y);
    size_t *sizes[] = {&x[i].batch, &x[i].height, &x[i].width, &x[i].channels};
    for (size_t d = 0; d < 4; d++)
      if (pick(t, 0, 5) == 0) *sizes[d] = size(t, 1, 1);
    if (!fill(t, &x[i])) return;
  }
  qkern_bounds range = {real(t, 0), real(t, INFINITY)}, *bounds = pick(t, 0, 1) ? &range : NULL;
  if (!prepare_output(t, &y)) return;
  bool adds = pick(t, 0, 1);
  finish(t, (adds ? qkern_add : qkern_mul)(&t->context, x, OR_NULL(t, x + 1), &y, bounds), &y);
}

#define ROW(name) {#name, name}
const operation operations[] = {
    ROW(conv),      ROW(conv_transpose), ROW(dynamic), ROW(max_pool), ROW(avg_pool),
    ROW(adaptive_avg_pool), ROW(transpose), ROW(pad),  ROW(concat),   ROW(convert),
    ROW(activation), ROW(clamp),         ROW(add_or_mul), {NULL, NULL},
};
