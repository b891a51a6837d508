/* The elementwise kernels in plain C. Their blocks are one element. */
#include "portable/results.h"

/* map.c builds the arguments as bytes, so they are copied out rather than cast. */
#define ARGUMENTS(type, name) \
  struct type name;           \
  memcpy(&name, args, sizeof name)

static uint8_t clamp_code(int32_t code, uint32_t min, uint32_t max, uint32_t flip) {
  int32_t low = min & 0xFF, high = max & 0xFF;
  return (uint8_t)((uint32_t)(code < low ? low : code > high ? high : code) ^ flip);
}

static int32_t centered(uint8_t code, uint32_t flip, uint32_t zero_point) {
  return (uint8_t)(code ^ flip) - (uint8_t)zero_point;
}

/* Half to even, within a range that saturates any code. NaN gives its top. */
static int32_t round_steps(float steps) {
  steps = steps < 256 ? steps : 256;
  steps = steps > -256 ? steps : -256;
  return (int32_t)(float)(steps + 0x1.8p23f) - 0xC00000;
}

/* These two also serve the scales that vector kernels cannot, so the factor may be infinite. */
static uint8_t quantize(float x, float factor, int32_t offset, uint32_t flip) {
  return clamp_code(round_steps(x == 0 ? 0 : x * factor) + offset, 0, 255, flip);
}

static float dequantize(uint8_t x, float factor, int32_t offset, uint32_t flip) {
  return (float)((uint8_t)(x ^ flip) + offset) * factor;
}

QK_KERNEL_ABI void qk_quantize_portable(const void *args) {
  ARGUMENTS(qk_quantize_args, q);
  for (size_t i = 0; i < q.size; i++) q.y[i] = quantize(q.x[i], q.factor, q.offset, q.flip);
}

QK_KERNEL_ABI void qk_quantize_each_portable(const void *args) {
  ARGUMENTS(qk_quantize_each_args, q);
  for (size_t i = 0; i < q.size; i++) q.y[i] = quantize(q.x[i], q.factor[i], q.offset[i], q.flip);
}

QK_KERNEL_ABI void qk_quantize_dividing_portable(const void *args) {
  ARGUMENTS(qk_quantize_dividing_args, q);
  for (size_t i = 0; i < q.size; i++)
    q.y[i] = clamp_code(round_steps(q.x[i] / q.factor) + q.offset, 0, 255, q.flip);
}

QK_KERNEL_ABI void qk_quantize_away_portable(const void *args) {
  ARGUMENTS(qk_quantize_away_args, q);
  for (size_t i = 0; i < q.size; i++) {
    float steps = q.x[i] / q.factor;
    double limited = steps < 512 ? (steps > -512 ? steps : -512) : 512; /* NaN is the last code */
    q.y[i] = clamp_code((int32_t)(limited + (steps < 0 ? -0.5 : 0.5)) + q.offset, 0, 255, q.flip);
  }
}

QK_KERNEL_ABI void qk_dequantize_portable(const void *args) {
  ARGUMENTS(qk_dequantize_args, d);
  for (size_t i = 0; i < d.size; i++) d.y[i] = dequantize(d.x[i], d.factor, d.offset, d.flip);
}

QK_KERNEL_ABI void qk_dequantize_each_portable(const void *args) {
  ARGUMENTS(qk_dequantize_each_args, d);
  for (size_t i = 0; i < d.size; i++) d.y[i] = dequantize(d.x[i], d.factor[i], d.offset[i], d.flip);
}

/* As integers, the highest float is the signed maximum and the lowest is the unsigned maximum. */
QK_KERNEL_ABI void qk_range_portable(const void *args) {
  ARGUMENTS(qk_range_args, r);
  uint32_t low = 0x80000000u;
  int32_t high = 0, bits;
  for (size_t row = 0; row < r.rows; row++) {
    memcpy(&bits, qk_at(r.x, row * r.stride), 4);
    low = (uint32_t)bits > low ? (uint32_t)bits : low;
    high = bits > high ? bits : high;
  }
  memcpy(r.low, &low, 4);
  memcpy(r.high, &high, 4);
}

QK_KERNEL_ABI void qk_lookup_portable(const void *args) {
  ARGUMENTS(qk_lookup_args, l);
  for (size_t i = 0; i < l.size; i++) l.y[i] = l.table[l.x[i]];
}

QK_KERNEL_ABI void qk_clamp_portable(const void *args) {
  ARGUMENTS(qk_clamp_args, c);
  for (size_t i = 0; i < c.size; i++)
    c.y[i] = clamp_code(centered(c.x[i], c.flip, 0), c.min, c.max, c.flip);
}

QK_KERNEL_ABI void qk_add_portable(const void *args) {
  ARGUMENTS(qk_add_args, s);
  for (size_t i = 0; i < s.size; i++) {
    int32_t sum = centered(s.a[i], s.flip, s.a_zero_point) * s.a_multiplier +
                  centered(s.b[i], s.flip, s.b_zero_point) * s.b_multiplier;
    int32_t steps = (((sum < 0 ? -sum : sum) >> s.shift_less_one) + 1) >> 1;
    s.y[i] = clamp_code((sum < 0 ? -steps : steps) + s.zero_point[0], s.min, s.max, s.flip);
  }
}

QK_KERNEL_ABI void qk_mul_portable(const void *args) {
  ARGUMENTS(qk_mul_args, m);
  for (size_t i = 0; i < m.size; i++) {
    int32_t product =
        centered(m.a[i], m.flip, m.a_zero_point) * centered(m.b[i], m.flip, m.b_zero_point);
    int32_t steps = round_steps((float)product * m.multiplier);
    m.y[i] = clamp_code(steps + m.zero_point, m.min, m.max, m.flip);
  }
}

static int32_t scaled(uint32_t sum, const uint32_t *block) {
  return qk_scale_by_lane(sum + block[QK_FIXED_BIAS], qk_only_lane(block));
}

QK_KERNEL_ABI void qk_add_tflite_portable(const void *args) {
  ARGUMENTS(qk_add_tflite_args, s);
  const uint8_t *coarse = s.swap ? s.b : s.a, *fine = s.swap ? s.a : s.b;
  for (size_t i = 0; i < s.size; i++) {
    int32_t part = scaled((uint32_t)centered(fine[i], s.flip, 0) << 20, s.fine) ^ s.negate;
    int32_t steps = scaled((uint32_t)((centered(coarse[i], s.coarse_flip, 0) << 19) + part), s.sum);
    s.y[i] = clamp_code(steps + s.zero_point[0], s.min, s.max, s.flip);
  }
}

QK_KERNEL_ABI void qk_mul_tflite_portable(const void *args) {
  ARGUMENTS(qk_mul_tflite_args, m);
  for (size_t i = 0; i < m.size; i++) {
    int32_t product =
        centered(m.a[i], m.flip, m.a_zero_point) * centered(m.b[i], m.flip, m.b_zero_point);
    m.y[i] =
        clamp_code(scaled((uint32_t)product, m.product) + m.zero_point[0], m.min, m.max, m.flip);
  }
}
