/* One trial of each operator without weights, and the list of them all. */
#include "arguments.h"

/* ---- Pooling and layout ---- */

static bool describe_pool(trial *t, qkern_pool_params *p, qkern_tensor *x, qkern_tensor *y) {
  size_t spread = pick(t, 0, 3) ? 1 : 2;
  *p = (qkern_pool_params){size(t, 1, 5),
                           size(t, 1, 5),
                           size(t, 1, 3),
                           size(t, 1, 3),
                           size(t, 1, spread),
                           size(t, 1, spread),
                           size(t, 0, 2),
                           size(t, 0, 2),
                           size(t, 0, 2),
                           size(t, 0, 2),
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

/* ---- Resizing and softmax ---- */

static void resize(trial *t) {
  qkern_tensor x = any_tensor(t), y = x;
  qkern_resize_params p = {.mode = integer(t, (int32_t)pick(t, 0, QKERN_BILINEAR_TFLITE))};
  p.flags = (uint32_t)integer(t, (int32_t)pick(t, 0, QKERN_HALF_PIXEL));
  p.row_step = real(t, 0);
  p.column_step = real(t, p.mode == QKERN_BILINEAR_TFLITE || pick(t, 0, 2) ? 0 : 0.7f);
  y.height = pick(t, 0, 1) ? size(t, 1, 30) : 2 * x.height;
  y.width = pick(t, 0, 1) ? size(t, 1, 30) : 2 * x.width;
  if (fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_resize(&t->context, OR_NULL(t, &p), OR_NULL(t, &x), OR_NULL(t, &y)), &y);
}

static void softmax(trial *t) {
  qkern_tensor x = any_tensor(t), y = x;
  y.scale = real(t, 1.0f / 256);
  y.zero_point = integer(t, x.dtype == QKERN_INT8 ? -128 : 0);
  size_t axis = size(t, 0, 3);
  if (fill(t, &x) && prepare_output(t, &y))
    finish(t, qkern_softmax(&t->context, OR_NULL(t, &x), axis, OR_NULL(t, &y)), &y);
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

/* ---- Matrix products ---- */

static void matmul(trial *t) {
  qkern_tensor a = any_tensor(t), b = any_tensor(t), y = requantized(t, a);
  const uint32_t roundings[] = {0, QKERN_ONNX_MULTIPLIER, QKERN_TFLITE_ROUNDING};
  qkern_matmul_params p = {roundings[pick(t, 0, 2)], real(t, 0), real(t, 6)};
  p.flags = (uint32_t)integer(t, (int32_t)(p.flags | pick(t, 0, 1) * QKERN_CLAMP));
  y.channels = size(t, 1, 90);
  b.batch = pick(t, 0, 1) ? a.batch : size(t, 1, 1);
  b.height = pick(t, 0, 1) ? a.height : size(t, 1, 1);
  b.width = a.channels, b.channels = y.channels;
  if (pick(t, 0, 1)) p.flags |= QKERN_TRANSPOSED_B, b.width = y.channels, b.channels = a.channels;
  if (pick(t, 0, 3) == 0) y.dtype = QKERN_INT32;
  if (fill(t, &a) && fill(t, &b) && prepare_output(t, &y))
    finish(t, qkern_matmul(&t->context, OR_NULL(t, &p), OR_NULL(t, &a), OR_NULL(t, &b), &y), &y);
}

void conv(trial *t), conv_transpose(trial *t), dynamic(trial *t); /* in layers.c */

#define ROW(name) {#name, name}
const operation operations[] = {
    ROW(conv),       ROW(conv_transpose),
    ROW(dynamic),    ROW(max_pool),
    ROW(avg_pool),   ROW(adaptive_avg_pool),
    ROW(transpose),  ROW(pad),
    ROW(concat),     ROW(convert),
    ROW(activation), ROW(clamp),
    ROW(add_or_mul), ROW(resize),
    ROW(softmax),    ROW(matmul),
    {NULL, NULL},
};
