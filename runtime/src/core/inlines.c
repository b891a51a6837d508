/* One copy of each helper that a build for size calls and does not inline, not one in every file.
 */
#include "core/tensor.h"

extern inline size_t qk_add(size_t a, size_t b);
extern inline size_t qk_mul(size_t a, size_t b);
extern inline size_t qk_divide_up(size_t a, size_t b);
extern inline size_t qk_round_up(size_t a, size_t b);
extern inline size_t qk_reserve(size_t *total, size_t size);
extern inline uint8_t qk_flip(qkern_dtype dtype);
extern inline int32_t qk_unsigned_zero(const qkern_tensor *t);
extern inline size_t qk_elements(const qkern_tensor *t);
extern inline double qk_clamp(double value, double low, double high);
extern inline double qk_round(double value);
extern inline uint8_t qk_quantize(const qkern_tensor *t, float value);
