/* qkern: exact int8 neural-network operators, with the same bytes on every CPU.
 *
 * Functions return a status, and never abort or print. They touch no byte outside the buffers that
 * they are given, and need no alignment beyond that of the element type. Outputs must not overlap
 * inputs. Results do not depend on the caller's rounding mode or flush-to-zero, which are left as
 * they were found. Only on CPUs other than x86, ARM, RISC-V and s390x must those be the defaults,
 * or the call is QKERN_UNSUPPORTED.
 *
 * SPDX-License-Identifier: MIT */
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

/* ---- Errors ---- */

typedef int32_t qkern_status;
enum { QKERN_OK, QKERN_INVALID_ARGUMENT, QKERN_OUT_OF_MEMORY, QKERN_UNSUPPORTED };

/* Why this thread's last failed call failed. */
QKERN_API const char *qkern_last_error(void);

/* ---- Targets and threads ---- */

typedef struct qkern_target qkern_target;

/* Finds a target by name, or the best one for this CPU if `name` is NULL. One that is not in this
 * build, or that the CPU cannot run, is QKERN_UNSUPPORTED. */
QKERN_API qkern_status qkern_find_target(const char *name, const qkern_target **target);
QKERN_API const char *qkern_target_name(const qkern_target *target);

/* Calls task(argument, i) once for each i below count, on any threads, and then returns. */
typedef void (*qkern_task)(void *argument, size_t index);
typedef void (*qkern_parallel_for)(void *user, qkern_task task, void *argument, size_t count);

/* Where an operator runs. A NULL context, like a zeroed one, means the defaults. */
typedef struct qkern_context {
  const qkern_target *target;      /* NULL: the best one; a layer keeps the one it was made with */
  qkern_parallel_for parallel_for; /* NULL: the built-in pool */
  void *user;                      /* passed to parallel_for */
  size_t threads;                  /* at most this many; 0: qkern_num_threads() */
} qkern_context;

/* The default thread count. 0 restores the number of CPUs that the process may use, by its affinity
 * and by its container's quota. Results never depend on it. */
QKERN_API qkern_status qkern_set_num_threads(size_t threads);
QKERN_API size_t qkern_num_threads(void);

/* Exchanges this thread's rounding mode and flush-to-zero with *mode, in which 0 is the default.
 * Operators need no such help: it is for a binding's own arithmetic on scales. */
QKERN_API qkern_status qkern_swap_float_mode(uint32_t *mode);

/* ---- Tensors ---- */

typedef int32_t qkern_dtype;
enum { QKERN_UINT8, QKERN_INT8, QKERN_INT32, QKERN_FLOAT32 };

/* A dense channels-last array. A code q stands for (q - zero_point) * scale; int32 and float
 * tensors ignore both. A matrix is {1, 1, rows, columns}. */
typedef struct qkern_tensor {
  void *data;
  size_t batch, height, width, channels;
  qkern_dtype dtype;
  float scale;
  int32_t zero_point;
} qkern_tensor;

/* ---- Convolution and linear layers ---- */

/* A linear layer is a 1x1 convolution. Everything is copied, so it need not outlive the call. */
typedef struct qkern_conv_params {
  size_t in_channels, out_channels, groups;
  size_t kernel_height, kernel_width;
  size_t stride_height, stride_width;
  size_t dilation_height, dilation_width;
  size_t pad_top, pad_bottom, pad_left, pad_right;
  const void *weights;               /* [out][kernel_height][kernel_width][in / groups] */
  const float *weight_scales;        /* [out] */
  const int32_t *weight_zero_points; /* [out], or NULL for zeros */
  const void *bias;                  /* [out], or NULL */
  qkern_dtype weight_dtype;          /* QKERN_UINT8 or QKERN_INT8 */
  qkern_dtype bias_dtype;            /* QKERN_FLOAT32, or QKERN_INT32 in accumulator units */
  uint32_t flags;
  float output_min, output_max; /* real bounds, used with QKERN_CLAMP */
} qkern_conv_params;

enum {
  QKERN_CLAMP = 1,           /* a fused activation: ReLU is 0 to INFINITY */
  QKERN_ONNX_MULTIPLIER = 2, /* (sw * sx) / sy, as in ONNX Runtime; else (sw * sx) * (1 / sy) */
  QKERN_TFLITE_ROUNDING = 4  /* in fixed point, to give TFLite Micro's bytes; not with the above */
};

/* Any number of threads may run one layer at once. */
typedef struct qkern_conv qkern_conv;

QKERN_API qkern_status qkern_conv_create(const qkern_context *context,
                                         const qkern_conv_params *params, qkern_conv **conv);
QKERN_API void qkern_conv_destroy(qkern_conv *conv);

/* Copies x's shape to y, with the height, width and channels of the result. */
QKERN_API qkern_status qkern_conv_shape(const qkern_conv *conv, const qkern_tensor *x,
                                        qkern_tensor *y);

/* y has x's dtype, or QKERN_INT32 for the exact sums without the bias. */
QKERN_API qkern_status qkern_conv_run(const qkern_context *context, const qkern_conv *conv,
                                      const qkern_tensor *x, const qkern_tensor *y);

typedef struct qkern_conv_info {
  char algorithm[32];
  char kernel[64];
} qkern_conv_info;

/* Says how an input of x's shape would be run, and packs the weights for that now rather than in
 * the first run. x->data is not used. */
QKERN_API qkern_status qkern_conv_prepare(const qkern_conv *conv, const qkern_tensor *x,
                                          qkern_conv_info *info);

/* ---- Transposed convolution ---- */

/* As qkern_conv_params, but input pixel i adds weight j's product to output pixel
 * i * stride + j * dilation - pad. So the pads crop the result, and the weights are not flipped.
 * The output pads lengthen it at the bottom and the right; each must be less than its axis's stride
 * or dilation. */
typedef struct qkern_conv_transpose_params {
  size_t in_channels, out_channels, groups;
  size_t kernel_height, kernel_width;
  size_t stride_height, stride_width;
  size_t dilation_height, dilation_width;
  size_t pad_top, pad_bottom, pad_left, pad_right;
  size_t output_pad_height, output_pad_width;
  const void *weights;               /* [out][kernel_height][kernel_width][in / groups] */
  const float *weight_scales;        /* [out] */
  const int32_t *weight_zero_points; /* [out], or NULL for zeros */
  const void *bias;                  /* [out], or NULL */
  qkern_dtype weight_dtype;
  qkern_dtype bias_dtype;
  uint32_t flags;
  float output_min, output_max;
} qkern_conv_transpose_params;

/* These work as the functions of qkern_conv do. */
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

/* The layer runs as several convolutions. `info` describes the one with the most weights. */
QKERN_API qkern_status qkern_conv_transpose_prepare(const qkern_conv_transpose *conv,
                                                    const qkern_tensor *x, qkern_conv_info *info);

/* ---- Matrix products ---- */

typedef struct qkern_matmul_params {
  uint32_t flags;               /* those of a layer, and the one below */
  float output_min, output_max; /* real bounds, used with QKERN_CLAMP */
} qkern_matmul_params;

enum { QKERN_TRANSPOSED_B = 8 }; /* b is {batch, height, columns, depth} */

/* {batch, height, rows, depth} times {batch, height, depth, columns}, where a batch or a height of
 * 1 repeats. The depth is at most 33025. a, b and y may each be uint8 or int8, and y may be
 * QKERN_INT32 for the exact sums. params may be NULL. */
QKERN_API qkern_status qkern_matmul(const qkern_context *context, const qkern_matmul_params *params,
                                    const qkern_tensor *a, const qkern_tensor *b,
                                    const qkern_tensor *y);

/* ---- Floats and codes ---- */

/* A scale and a zero point for each index of one dimension, in place of the tensor's own. */
typedef struct qkern_per_axis {
  size_t dimension; /* 0 for the batch, up to 3 for the channels */
  const float *scales;
  const int32_t *zero_points;
} qkern_per_axis;

/* From float32 to codes of the same shape, and back. per_axis may be NULL. Infinities saturate, and
 * NaN gives the largest code. */
QKERN_API qkern_status qkern_quantize(const qkern_context *context, const qkern_tensor *x,
                                      const qkern_tensor *y, const qkern_per_axis *per_axis);
QKERN_API qkern_status qkern_dequantize(const qkern_context *context, const qkern_tensor *x,
                                        const qkern_tensor *y, const qkern_per_axis *per_axis);

/* The least and the greatest of zero and the floats of x: one pair, or one for each index of
 * per_axis->dimension. NaN or infinity in x is an error. */
QKERN_API qkern_status qkern_range(const qkern_context *context, const qkern_tensor *x,
                                   const qkern_per_axis *per_axis, float *low, float *high);

/* ---- Dynamic linear layers ---- */

/* A linear layer from float32 to float32, which quantizes its input afresh in each run. Any number
 * of threads may run one at once. */
typedef struct qkern_dynamic qkern_dynamic;

/* params describes a 1x1 convolution with a stride of 1, no padding, and a float bias or none. */
QKERN_API qkern_status qkern_dynamic_create(const qkern_context *context,
                                            const qkern_conv_params *params, qkern_dynamic **layer);
QKERN_API void qkern_dynamic_destroy(qkern_dynamic *layer);

/* One scale covers x, or if per_row is nonzero, one covers the channels of each pixel. NaN or
 * infinity in x is an error. */
QKERN_API qkern_status qkern_dynamic_run(const qkern_context *context, const qkern_dynamic *layer,
                                         const qkern_tensor *x, const qkern_tensor *y,
                                         int32_t per_row);

/* As qkern_conv_prepare. */
QKERN_API qkern_status qkern_dynamic_prepare(const qkern_dynamic *layer, const qkern_tensor *x,
                                             qkern_conv_info *info);

/* ---- Activations ---- */

/* y = table[x], of x's shape. The table has 256 codes; an int8 indexes it as (uint8_t)x. */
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
  float negative_slope; /* of QKERN_LEAKY_RELU */
} qkern_activation;

/* Fills a table for qkern_lookup, from the dtypes, scales and zero points of x and y alone. The
 * usual y has a scale of 1/256 and the smallest code as its zero point for the two sigmoids, and
 * 1/128 and the middle code for tanh. */
QKERN_API qkern_status qkern_activation_table(const qkern_activation *activation,
                                              const qkern_tensor *x, const qkern_tensor *y,
                                              void *table);

/* Real bounds, which are quantized like y. ReLU is 0 to INFINITY. */
typedef struct qkern_bounds {
  float min, max;
} qkern_bounds;

/* y has the shape, dtype, scale and zero point of x. */
QKERN_API qkern_status qkern_clamp(const qkern_context *context, const qkern_tensor *x,
                                   const qkern_tensor *y, const qkern_bounds *bounds);

/* ---- Add and multiply ---- */

/* All three have one dtype. Each dimension of a and of b is that of y, or 1 to repeat it. bounds is
 * a fused activation, or NULL. qkern_add needs the scales of a and b below 2^21 times that of y. */
QKERN_API qkern_status qkern_add(const qkern_context *context, const qkern_tensor *a,
                                 const qkern_tensor *b, const qkern_tensor *y,
                                 const qkern_bounds *bounds);
QKERN_API qkern_status qkern_mul(const qkern_context *context, const qkern_tensor *a,
                                 const qkern_tensor *b, const qkern_tensor *y,
                                 const qkern_bounds *bounds);

/* ---- Pooling ---- */

/* A channels-first image is pooled as {batch * channels, height, width, 1}. One dimension is two,
 * with a height of 1. */
typedef struct qkern_pool_params {
  size_t kernel_height, kernel_width;
  size_t stride_height, stride_width;
  size_t dilation_height, dilation_width;
  size_t pad_top, pad_bottom, pad_left, pad_right;
  uint32_t flags;
} qkern_pool_params;

enum {
  QKERN_CEIL_MODE = 1,      /* the last window may reach past the padding */
  QKERN_EXCLUDE_PADDING = 2 /* an average counts only the taps inside the image */
};

/* Copies x to y, without its data and with the height and width of the result. */
QKERN_API qkern_status qkern_pool_shape(const qkern_pool_params *params, const qkern_tensor *x,
                                        qkern_tensor *y);

/* y has x's dtype, scale and zero point. `indices` is NULL, or has y's shape and receives
 * row * width + column of each first maximum. A window of padding alone gives the smallest code
 * and -1. */
QKERN_API qkern_status qkern_max_pool(const qkern_context *context, const qkern_pool_params *params,
                                      const qkern_tensor *x, const qkern_tensor *y,
                                      int64_t *indices);

/* y has x's dtype, and any scale and zero point: the result is rounded once. */
QKERN_API qkern_status qkern_avg_pool(const qkern_context *context, const qkern_pool_params *params,
                                      const qkern_tensor *x, const qkern_tensor *y);

/* The same, with the windows that give y's height and width. 1 x 1 is a global average. */
QKERN_API qkern_status qkern_adaptive_avg_pool(const qkern_context *context, const qkern_tensor *x,
                                               const qkern_tensor *y);

/* ---- Resizing and softmax ---- */

enum {
  QKERN_NEAREST,
  QKERN_BILINEAR,       /* within a step of the real result */
  QKERN_BILINEAR_TFLITE /* TFLite's bytes; its int8 positions drift in a large image */
};

/* PyTorch's "nearest" has no flag, and its "nearest-exact" and "bilinear" have QKERN_HALF_PIXEL. */
enum {
  QKERN_ALIGN_CORNERS = 1, /* the first and last pixels of y lie on those of x */
  QKERN_HALF_PIXEL = 2     /* a pixel's centre is half a pixel past its index */
};

typedef struct qkern_resize_params {
  int32_t mode;
  uint32_t flags;
  /* The pixels of x to one of y, or 0 for the ratio of their sizes. Aligned corners ignore them. */
  float row_step, column_step;
} qkern_resize_params;

/* y has any height and width, and is otherwise like x. */
QKERN_API qkern_status qkern_resize(const qkern_context *context, const qkern_resize_params *params,
                                    const qkern_tensor *x, const qkern_tensor *y);

/* Along an axis, from 0 for the batch to 3 for the channels. y has x's shape and dtype, a scale of
 * 1/256 and the smallest code as its zero point. */
QKERN_API qkern_status qkern_softmax(const qkern_context *context, const qkern_tensor *x,
                                     size_t axis, const qkern_tensor *y);

/* ---- Padding and concatenation ---- */

typedef struct qkern_pad_axis {
  size_t size;             /* in x */
  ptrdiff_t before, after; /* a negative amount crops */
} qkern_pad_axis;

enum { QKERN_PAD_CONSTANT, QKERN_PAD_REFLECT, QKERN_PAD_REPLICATE };

typedef struct qkern_pad_params {
  const qkern_pad_axis *axes; /* [rank], outermost first */
  size_t rank;                /* at most 64 */
  int32_t mode;
  float value; /* the real value of constant padding */
} qkern_pad_params;

/* The axes give the shapes, so x and y need only hold the right number of codes. y has x's dtype,
 * scale and zero point. */
QKERN_API qkern_status qkern_pad(const qkern_context *context, const qkern_pad_params *params,
                                 const qkern_tensor *x, const qkern_tensor *y);

/* Joins `count` tensors of y's dtype along an axis, from 0 for the batch to 3 for the channels.
 * Those with another scale or zero point than y's are requantized. */
QKERN_API qkern_status qkern_concat(const qkern_context *context, const qkern_tensor *inputs,
                                    size_t count, size_t axis, const qkern_tensor *y);

/* ---- Layout ---- */

/* Turns {batch, height, width, channels} into {batch, width, height, channels}, for codes. So
 * {n, c, h * w, 1} goes from channels-first to channels-last, and {n, h * w, c, 1} comes back. */
QKERN_API qkern_status qkern_transpose(const qkern_context *context, const qkern_tensor *x,
                                       const qkern_tensor *y);

#ifdef __cplusplus
}
#endif

#endif
