/* Checking tensors, and the scalar arithmetic of quantization. */
#ifndef QK_TENSOR_H
#define QK_TENSOR_H

#include "core/float_mode.h"

static inline bool qk_is_code(qkern_dtype dtype) {
  return dtype == QKERN_UINT8 || dtype == QKERN_INT8;
}

static inline size_t qk_element_size(qkern_dtype dtype) { return qk_is_code(dtype) ? 1 : 4; }
static inline bool qk_is_scale(float scale) { return scale > 0 && scale <= FLT_MAX; }
static inline bool qk_is_finite(double value) { return value - value == 0; }

/* The runtime works on unsigned codes. An int8 code becomes one by xor with this, or by adding it.
 */
inline uint8_t qk_flip(qkern_dtype dtype) { return dtype == QKERN_INT8 ? 0x80 : 0; }
inline int32_t qk_unsigned_zero(const qkern_tensor *t) { return t->zero_point + qk_flip(t->dtype); }

inline size_t qk_elements(const qkern_tensor *t) {
  return qk_mul(qk_mul(t->batch, t->height), qk_mul(t->width, t->channels));
}

inline double qk_clamp(double value, double low, double high) {
  return value < low ? low : value <= high ? value : high; /* NaN gives high */
}

/* Rounds half to even, without libm. */
inline double qk_round(double value) {
  double shift = value < 0 ? -0x1p52 : 0x1p52;
  return value > -0x1p52 && value < 0x1p52 ? (double)(value + shift) - shift : value;
}

/* Likewise. As a float, the result is the nearest. */
double qk_sqrt(double x);

/* The unsigned code that stands for `value` in t. */
inline uint8_t qk_quantize(const qkern_tensor *t, float value) {
  float steps = value == 0 ? 0 : value * (1 / t->scale);
  return (uint8_t)qk_clamp(qk_round(steps) + qk_unsigned_zero(t), 0, 255);
}

/* The code of a result that is this many steps from the zero point. */
static inline uint8_t qk_code_of(double steps, const struct qk_output *output) {
  double code = steps + output->zero_point[0];
  return (uint8_t)qk_clamp(code, output->min[0], output->max[0]) ^ output->flip[0];
}

/* Checks everything but the data pointer. `name` is for the message. */
qkern_status qk_check_description(const char *name, const qkern_tensor *t);
qkern_status qk_check_tensor(const char *name, const qkern_tensor *t);
qkern_status qk_check_codes(const char *name, const qkern_tensor *t);
qkern_status qk_check_shape(const char *name, const qkern_tensor *t, const qkern_tensor *expected);

#endif
