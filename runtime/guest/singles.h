/* Calls the kernels of a single-kernel folder as its header tells a user to, through the folder's
 * own packers. Python reads this header, and _verify/singles.py makes the trials. */
#ifndef QK_SINGLES_H
#define QK_SINGLES_H

#include <stdbool.h>

#include "qkern.h"

/* Each family of kernels takes the fields that it needs. Pixels are `rows` of a GEMM, and `rows` by
 * `columns` of an image. */
typedef struct qk_layer_trial {
  char feeder[64], multiplier[64], writer[64]; /* the kernels; only a panel has all three */
  size_t n, taps, k;                           /* these and the next seven make a qk_layer */
  const int8_t *weights;
  const int32_t *weight_zero_points, *bias;
  const float *scales, *offsets;
  const double *multipliers;
  int32_t input_zero_point;
  int32_t zero_point, min, max; /* of codes; floats are not clamped */
  bool is_int8, gives_floats, is_wide;
  const uint8_t *x; /* a GEMM's is [taps][rows][x_pixel], and an image has nr channels */
  size_t rows, columns, x_pixel, stride;
  const int32_t *row_sums, *row_zero_points;
  const float *row_scales;
  void *y;
  size_t y_pixel;
  const void *args; /* of a user's GEMM, with its own fields set */
  uint8_t *refused; /* whether the packer did; if this is NULL, it must not */
} qk_layer_trial;

typedef struct qk_map_trial {
  float scales[3]; /* of a, b and y */
  int32_t zero_points[3], min, max;
  bool is_int8, subtracts;
  size_t size;
  void *y;
  const void *a, *b;
  uint8_t *refused;
} qk_map_trial;

/* `kernel` names the one on trial. */
QKERN_API qkern_status qk_try_layer(const char *kernel, const qk_layer_trial *trial);
QKERN_API qkern_status qk_try_map(const char *kernel, const qk_map_trial *trial);
QKERN_API qkern_status qk_try_kernel(const char *kernel, const void *args);

/* Any kernel, with or without a row in the dispatch tables. */
typedef struct qk_callee {
  const char *name;
  void (*run)(void); /* to be cast back, with the kernels' calling convention */
  size_t argument_size;
} qk_callee;

/* The guest and qkern_check each have their own. */
void qk_call_single(const qk_callee *kernel, const void *args, bool is_on_trial);

#endif
