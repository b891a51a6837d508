/* The kernels from floats to floats, in plain C. */
#include "core/tensor.h"

enum { NR = 8, BLOCK = 16 }; /* as in the catalog */

/* map.c builds the arguments as bytes, so they are copied out rather than cast. */
#define ARGUMENTS(type, name) \
  struct type name;           \
  memcpy(&name, args, sizeof name)

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

static uint32_t to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, 4);
  return bits;
}

/* As bits, since some CPUs change a NaN just by moving it. */
static void settle(void *y, float value, uint32_t nan) {
  uint32_t bits = value == value ? to_bits(value) : nan;
  memcpy(y, &bits, 4);
}

/* A NaN stays one. */
static float at_least(float x, float bound) { return bound > x ? bound : x; }
static float at_most(float x, float bound) { return bound < x ? bound : x; }

static float polynomial(float x, const float *coefficients, size_t count) {
  float total = coefficients[0];
  for (size_t i = 1; i < count; i++) total = total * x + coefficients[i];
  return total;
}

static float power_of_two(float x, float rounder, const float series[6]) {
  float whole = x + rounder;
  return polynomial(x - (whole - rounder), series, 6) * from_bits(to_bits(whole) << 23);
}

QK_KERNEL_ABI void qk_float_gemm_portable(const void *args) {
  const struct qk_gemm_args *g = args;
  for (size_t first = 0; first < g->n; first += NR)
    for (size_t row = 0; row < g->m; row++) {
      const float *a = (const float *)(g->a + (ptrdiff_t)row * (ptrdiff_t)g->a_stride);
      const float *w = (const float *)(g->weights + first * g->k);
      float sums[NR] = {0}, *c = qk_at(g->c, row * g->c_stride);
      for (size_t i = 0; i < g->k / 4; i++, w += NR)
        for (size_t n = 0; n < NR; n++) sums[n] += a[i] * w[n];
      for (size_t n = 0; n < qk_min(NR, g->n - first); n++)
        settle(c + first + n, sums[n], 0x7FC00000);
    }
}

QK_KERNEL_ABI void qk_float_transpose_portable(const void *args) {
  const struct qk_transpose_words_args *t = args;
  for (ptrdiff_t row = 0; row < (ptrdiff_t)t->rows; row++)
    for (size_t column = 0; column < t->columns; column++)
      memcpy(t->y + column * t->y_stride + 4 * row, t->x + row * t->x_stride + 4 * column, 4);
}

/* ---- Elementwise ---- */

#define FOR_EACH_PAIR(expression)       \
  ARGUMENTS(qk_arithmetic_args, m);     \
  for (size_t i = 0; i < m.size; i++) { \
    float a = m.a[i], b = m.b[i];       \
    settle(m.y + i, expression, m.nan); \
  }

QK_KERNEL_ABI void qk_float_add_portable(const void *args){FOR_EACH_PAIR(a + b)} QK_KERNEL_ABI
    void qk_float_subtract_portable(const void *args){FOR_EACH_PAIR(a - b)} QK_KERNEL_ABI
    void qk_float_multiply_portable(const void *args){FOR_EACH_PAIR((a * b))} QK_KERNEL_ABI
    void qk_float_divide_portable(const void *args){FOR_EACH_PAIR(a / b)} QK_KERNEL_ABI
    void qk_float_minimum_portable(const void *args){
        FOR_EACH_PAIR(a < b || a != a ? a : b)} QK_KERNEL_ABI
    void qk_float_maximum_portable(const void *args){FOR_EACH_PAIR(a > b || a != a ? a : b)}

QK_KERNEL_ABI void qk_float_gelu_portable(const void *args) {
  ARGUMENTS(qk_gelu_args, g);
  for (size_t i = 0; i < g.size; i++) {
    float x = g.x[i], distance = at_most(from_bits(to_bits(x) & g.magnitude), g.reach);
    float tail = power_of_two(polynomial(distance, g.tail, 7), g.rounder, g.series) - g.last;
    settle(g.y + i, (x > 0 ? x : 0) - tail * distance, g.nan);
  }
}

QK_KERNEL_ABI void qk_float_sigmoid_portable(const void *args) {
  ARGUMENTS(qk_sigmoid_args, s);
  for (size_t i = 0; i < s.size; i++) {
    float x = at_most(at_least(s.x[i], s.lowest), s.highest);
    float t = at_most(at_least((x * s.cubic * x + s.linear) * x, s.lowest), s.highest);
    settle(s.y + i, s.one / (power_of_two(t, s.rounder, s.series) + s.one), s.nan);
  }
}

/* ---- Along rows ---- */

static float folded(float sums[BLOCK]) {
  for (size_t half = BLOCK / 2; half; half /= 2)
    for (size_t i = 0; i < half; i++) sums[i] += sums[i + half];
  return sums[0];
}

QK_KERNEL_ABI void qk_float_softmax_portable(const void *args) {
  const struct qk_softmax_floats_args *s = args;
  for (size_t row = 0; row < s->rows; row++) {
    const float *x = s->x + row * s->size;
    const float *bias = (const float *)((const char *)s->bias + (ptrdiff_t)row * s->bias_stride);
    float *y = s->y + row * s->size, top = s->no_score, sums[BLOCK] = {0};
    for (size_t i = 0; i < s->size; i++) top = at_least(top, y[i] = x[i] * s->scale + bias[i]);
    for (size_t i = 0; i < s->size; i++) {
      y[i] = power_of_two(at_least((y[i] - top) * s->log2_e, s->lowest), s->rounder, s->series);
      sums[i % BLOCK] += y[i];
    }
    float factor = s->one / folded(sums);
    for (size_t i = 0; i < s->size; i++) settle(y + i, y[i] * factor, s->nan);
  }
}

QK_KERNEL_ABI void qk_float_layer_norm_portable(const void *args) {
  const struct qk_layer_norm_args *n = args;
  for (size_t row = 0; row < n->rows; row++) {
    const float *x = n->x + row * n->size;
    float sums[BLOCK] = {0}, squares[BLOCK] = {0};
    for (size_t i = 0; i < n->size; i++) sums[i % BLOCK] += x[i];
    float mean = folded(sums) / n->count;
    for (size_t i = 0; i < n->size; i++)
      if (i + BLOCK < n->size || n->keep[i % BLOCK])
        squares[i % BLOCK] += (x[i] - mean) * (x[i] - mean);
    float factor = n->one / (float)qk_sqrt(folded(squares) / n->count + n->epsilon);
    for (size_t i = 0; i < n->size; i++)
      settle(n->y + row * n->size + i, (x[i] - mean) * factor * n->gain[i] + n->offset[i], n->nan);
  }
}
