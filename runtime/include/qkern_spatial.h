/* Pooling, padding, concatenation and layout. Part of qkern.h: include that.
 * SPDX-License-Identifier: MIT */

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
