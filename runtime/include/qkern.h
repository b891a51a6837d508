/* qkern: exact int8 neural-network operators, with the same bytes on every CPU.
 *
 * Functions return a status, and never abort or print. They touch no byte outside the buffers that
 * they are given, and need no alignment beyond that of the element type. Outputs must not overlap
 * inputs. Floating point must be in its default mode: round to nearest, denormals kept.
 *
 * SPDX-License-Identifier: MIT */
#ifndef QKERN_H
#define QKERN_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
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

/* The default thread count. 0 restores the number of CPUs that the process may use. Results never
 * depend on it. */
QKERN_API qkern_status qkern_set_num_threads(size_t threads);
QKERN_API size_t qkern_num_threads(void);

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
  QKERN_CLAMP = 1,          /* a fused activation: ReLU is 0 to INFINITY */
  QKERN_ONNX_MULTIPLIER = 2 /* (sw * sx) / sy, as ONNX Runtime has it; else (sw * sx) * (1 / sy) */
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

#include "qkern_transposed.h"
#include "qkern_elementwise.h"
#include "qkern_spatial.h"

#ifdef __cplusplus
}
#endif

#endif
