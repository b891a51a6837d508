#ifndef QKERN_H
#define QKERN_H
#include <stddef.h>
#include <stdint.h>
#if defined(_WIN32) && defined(QKERN_BUILD_DLL)
#define QKERN_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define QKERN_API __attribute__((visibility("default")))
#else
#define QKERN_API
#endif
#ifdef __cplusplus
extern "C" {
#endif
typedef int32_t qkern_status;
enum { QKERN_OK, QKERN_INVALID_ARGUMENT, QKERN_OUT_OF_MEMORY, QKERN_UNSUPPORTED };
QKERN_API const char *qkern_last_error(void);
typedef struct qkern_target qkern_target;
QKERN_API qkern_status qkern_find_target(const char *name, const qkern_target **target);
QKERN_API const char *qkern_target_name(const qkern_target *target);
typedef void (*qkern_task)(void *argument, size_t index);
typedef void (*qkern_parallel_for)(void *user, qkern_task task, void *argument, size_t count);
typedef struct qkern_context {
  const qkern_target *target;
  qkern_parallel_for parallel_for;
  void *user;
  size_t threads;
} qkern_context;
QKERN_API qkern_status qkern_set_num_threads(size_t threads);
QKERN_API size_t qkern_num_threads(void);
QKERN_API qkern_status qkern_swap_float_mode(uint32_t *mode);
typedef int32_t qkern_dtype;
enum { QKERN_UINT8, QKERN_INT8, QKERN_INT32, QKERN_FLOAT32 };
typedef struct qkern_tensor {
  void *data;
  size_t batch, height, width, channels;
  qkern_dtype dtype;
  float scale;
  int32_t zero_point;
} qkern_tensor;
typedef struct qkern_conv_params {
  size_t in_channels, out_channels, groups;
  size_t kernel_height, kernel_width;
  size_t stride_height, stride_width;
  size_t dilation_height, dilation_width;
  size_t pad_top, pad_bottom, pad_left, pad_right;
  const void *weights;
  const float *weight_scales;
  const int32_t *weight_zero_points;
  const void *bias;
  qkern_dtype weight_dtype;
  qkern_dtype bias_dtype;
  uint32_t flags;
  float output_min, output_max;
} qkern_conv_params;
enum {
  QKERN_CLAMP = 1,
  QKERN_ONNX_MULTIPLIER = 2,
  QKERN_TFLITE_ROUNDING = 4
};
typedef struct qkern_conv qkern_conv;
QKERN_API qkern_status qkern_conv_create(const qkern_context *context,
                                         const qkern_conv_params *params, qkern_conv **conv);
QKERN_API void qkern_conv_destroy(qkern_conv *conv);
QKERN_API qkern_status qkern_conv_shape(const qkern_conv *conv, const qkern_tensor *x,
                                        qkern_tensor *y);
QKERN_API qkern_status qkern_conv_run(const qkern_context *context, const qkern_conv *conv,
                                      const qkern_tensor *x, const qkern_tensor *y);
typedef struct qkern_conv_info {
  char algorithm[32];
  char kernel[64];
} qkern_conv_info;
QKERN_API qkern_status qkern_conv_prepare(const qkern_conv *conv, const qkern_tensor *x,
                                          qkern_conv_info *info);
typedef struct qkern_conv_transpose_params {
  size_t in_channels, out_channels, groups;
  size_t kernel_height, kernel_width;
  size_t stride_height, stride_width;
  size_t dilation_height, dilation_width;
  size_t pad_top, pad_bottom, pad_left, pad_right;
  size_t output_pad_height, output_pad_width;
  const void *weights;
  const float *weight_scales;
  const int32_t *weight_zero_points;
  const void *bias;
  qkern_dtype weight_dtype;
  qkern_dtype bias_dtype;
  uint32_t flags;
  float output_min, output_max;
} qkern_conv_transpose_params;
typedef struct qkern_conv_transpose qkern_conv_transpose;
QKERN_API qkern_status qkern_conv_transpose_create(const qkern_context *context,
                                                   const qkern_conv_transpose_params *params,
                                                   qkern_conv_transpose **conv);
QKERN_API void qkern_conv_transpose_destroy(qkern_conv_transpose *conv);
QKERN_API qkern_status qkern_conv_transpose_shape(const qkern_conv_transpose *conv,
                                                  const qkern_tensor *x, qkern_tensor *y);
QKERN_API qkern_status qkern_conv_transpose_run(const qkern_context *context,
                                                const qkern_conv_transpose *conv,
                                                const qkern_tensor *x, const qkern_tensor *y);
QKERN_API qkern_status qkern_conv_transpose_prepare(const qkern_conv_transpose *conv,
                                                    const qkern_tensor *x, qkern_conv_info *info);
typedef struct qkern_matmul_params {
  uint32_t flags;
  float output_min, output_max;
} qkern_matmul_params;
enum { QKERN_TRANSPOSED_B = 8 };
QKERN_API qkern_status qkern_matmul(const qkern_context *context, const qkern_matmul_params *params,
                                    const qkern_tensor *a, const qkern_tensor *b,
                                    const qkern_tensor *y);
typedef struct qkern_per_axis {
  size_t dimension;
  const float *scales;
  const int32_t *zero_points;
} qkern_per_axis;
QKERN_API qkern_status qkern_quantize(const qkern_context *context, const qkern_tensor *x,
                                      const qkern_tensor *y, const qkern_per_axis *per_axis);
QKERN_API qkern_status qkern_dequantize(const qkern_context *context, const qkern_tensor *x,
                                        const qkern_tensor *y, const qkern_per_axis *per_axis);
QKERN_API qkern_status qkern_range(const qkern_context *context, const qkern_tensor *x,
                                   const qkern_per_axis *per_axis, float *low, float *high);
typedef struct qkern_dynamic qkern_dynamic;
QKERN_API qkern_status qkern_dynamic_create(const qkern_context *context,
                                            const qkern_conv_params *params, qkern_dynamic **layer);
QKERN_API void qkern_dynamic_destroy(qkern_dynamic *layer);
QKERN_API qkern_status qkern_dynamic_run(const qkern_context *context, const qkern_dynamic *layer,
                                         const qkern_tensor *x, const qkern_tensor *y,
                                         int32_t per_row);
QKERN_API qkern_status qkern_dynamic_prepare(const qkern_dynamic *layer, const qkern_tensor *x,
                                             qkern_conv_info *info);
QKERN_API qkern_status qkern_lookup(const qkern_context *context, const qkern_tensor *x,
                                    const qkern_tensor *y, const void *table);
enum {
  QKERN_SIGMOID,
  QKERN_HARDSIGMOID,
  QKERN_TANH,
  QKERN_HARDSWISH,
  QKERN_SILU,
  QKERN_GELU,
  QKERN_LEAKY_RELU
};
typedef struct qkern_activation {
  int32_t function;
  float negative_slope;
} qkern_activation;
QKERN_API qkern_status qkern_activation_table(const qkern_activation *activation,
                                              const qkern_tensor *x, const qkern_tensor *y,
                                              void *table);
typedef struct qkern_bounds {
  float min, max;
} qkern_bounds;
QKERN_API qkern_status qkern_clamp(const qkern_context *context, const qkern_tensor *x,
                                   const qkern_tensor *y, const qkern_bounds *bounds);
QKERN_API qkern_status qkern_add(const qkern_context *context, const qkern_tensor *a,
                                 const qkern_tensor *b, const qkern_tensor *y,
                                 const qkern_bounds *bounds);
QKERN_API qkern_status qkern_mul(const qkern_context *context, const qkern_tensor *a,
                                 const qkern_tensor *b, const qkern_tensor *y,
                                 const qkern_bounds *bounds);
typedef struct qkern_pool_params {
  size_t kernel_height, kernel_width;
  size_t stride_height, stride_width;
  size_t dilation_height, dilation_width;
  size_t pad_top, pad_bottom, pad_left, pad_right;
  uint32_t flags;
} qkern_pool_params;
enum {
  QKERN_CEIL_MODE = 1,
  QKERN_EXCLUDE_PADDING = 2
};
QKERN_API qkern_status qkern_pool_shape(const qkern_pool_params *params, const qkern_tensor *x,
                                        qkern_tensor *y);
QKERN_API qkern_status qkern_max_pool(const qkern_context *context, const qkern_pool_params *params,
                                      const qkern_tensor *x, const qkern_tensor *y,
                                      int64_t *indices);
QKERN_API qkern_status qkern_avg_pool(const qkern_context *context, const qkern_pool_params *params,
                                      const qkern_tensor *x, const qkern_tensor *y);
QKERN_API qkern_status qkern_adaptive_avg_pool(const qkern_context *context, const qkern_tensor *x,
                                               const qkern_tensor *y);
enum {
  QKERN_NEAREST,
  QKERN_BILINEAR,
  QKERN_BILINEAR_TFLITE
};
enum {
  QKERN_ALIGN_CORNERS = 1,
  QKERN_HALF_PIXEL = 2
};
typedef struct qkern_resize_params {
  int32_t mode;
  uint32_t flags;
  float row_step, column_step;
} qkern_resize_params;
QKERN_API qkern_status qkern_resize(const qkern_context *context, const qkern_resize_params *params,
                                    const qkern_tensor *x, const qkern_tensor *y);
QKERN_API qkern_status qkern_softmax(const qkern_context *context, const qkern_tensor *x,
                                     size_t axis, const qkern_tensor *y);
typedef struct qkern_pad_axis {
  size_t size;
  ptrdiff_t before, after;
} qkern_pad_axis;
enum { QKERN_PAD_CONSTANT, QKERN_PAD_REFLECT, QKERN_PAD_REPLICATE };
typedef struct qkern_pad_params {
  const qkern_pad_axis *axes;
  size_t rank;
  int32_t mode;
  float value;
} qkern_pad_params;
QKERN_API qkern_status qkern_pad(const qkern_context *context, const qkern_pad_params *params,
                                 const qkern_tensor *x, const qkern_tensor *y);
QKERN_API qkern_status qkern_concat(const qkern_context *context, const qkern_tensor *inputs,
                                    size_t count, size_t axis, const qkern_tensor *y);
QKERN_API qkern_status qkern_transpose(const qkern_context *context, const qkern_tensor *x,
                                       const qkern_tensor *y);
#ifdef __cplusplus
}
#endif
#endif
