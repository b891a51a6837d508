/* The parameters of the operators that only programs have. Python reads this header, and none of it
 * is public. */
#ifndef QK_STEPS_H
#define QK_STEPS_H

#include "qkern.h"

/* A step has y, x and perhaps `other`, and then at most this many inputs, which its params
 * describe. */
enum { QK_MORE_OPERANDS = 2 };

/* ---- TFLite's rounding ---- */

/* More flags, beside QKERN_TFLITE_ROUNDING. */
enum {
  QK_SUBTRACT = 131072, /* of a sum: x - other */
  QK_MEAN = 262144,     /* of an average: as MEAN, which rescales, and not AVERAGE_POOL_2D */
  QK_SUM = 524288       /* of an average: as SUM, which rescales, and does not divide */
};

typedef struct qk_binary_step {
  qkern_bounds bounds;
  uint32_t flags;
} qk_binary_step;

typedef struct qk_average_step {
  qkern_pool_params windows;
  uint32_t flags;
} qk_average_step;

/* ---- Layers ---- */

/* A layer's flag: its weights have just one scale and one zero point, for all of the channels. */
enum { QK_ONE_QUANTIZATION = 1 << 24 };

/* A convolution, or a transposed one, whose y may have any height and width. Its epilogue is:
 *
 *   sum --bias, multiplier, rounding, bounds--> code of y --table--> addend --add `other`--> sum
 *
 * Each arrow gives the bytes that a separate operator would. A transposed convolution has only the
 * first, and a dense y. */
typedef struct qk_layer_step {
  const void *layer;
  const int8_t *weights; /* for a layer that keeps none; read only while planning */
  size_t pad_top, pad_left;
  size_t y_pixel; /* bytes between the pixels of y */
  qkern_bounds bounds;
  const void *table; /* NULL for none */
  /* With an `other`, which has y's shape or is one pixel. Only their quantization counts. The
   * add rounds as TFLite does if the layer does. */
  qkern_tensor addend, sum;
  qkern_bounds sum_bounds;
} qk_layer_step;

/* ---- Float32, on kernels ---- */

/* y = function(x, other), for a QK_FUNCTION up to MAXIMUM. They broadcast as in qkern_add. */
typedef struct qk_arithmetic_step {
  int32_t function;
} qk_arithmetic_step;

/* y = sigmoid(linear * x + cubic * x^3) */
typedef struct qk_sigmoid_step {
  float linear, cubic;
} qk_sigmoid_step;

/* Of dense rows. A layer normalization also reads its gains and its offsets, a row of each. */
typedef struct qk_rows_step {
  size_t rows, size;
  float epsilon;
} qk_rows_step;

/* The bytes between matrices, which have two indices, and between their rows and their columns. */
typedef struct qk_matrices {
  ptrdiff_t batches[2], row, column;
} qk_matrices;

/* y = a @ b. The columns of y and of a are adjacent. */
typedef struct qk_multiply_matrices_step {
  size_t batches[2], rows, depth, columns;
  qk_matrices y, a, b;
} qk_multiply_matrices_step;

/* y = softmax(q @ k * scale + mask) @ v. The columns of y, of q and of the mask are adjacent. */
typedef struct qk_attention_step {
  size_t batches[2], queries, depth, keys, value_depth;
  qk_matrices y, q, k, v, mask;
  float scale;
  uint32_t has_mask;
  uint32_t zeroes_nans; /* of the softmax, which gives them where the mask hides a whole row */
} qk_attention_step;

/* ---- Strided arrays ---- */

/* One axis of a loop over up to three arrays, with the bytes that each moves by. */
typedef struct qk_axis {
  size_t size;
  ptrdiff_t y, x, other;
} qk_axis;

/* Copies `unit` adjacent bytes at each index. y's strides are positive, and fall. */
typedef struct qk_copy_step {
  const qk_axis *axes;
  size_t rank, unit;
} qk_copy_step;

/* No sum of this many products of codes, less their zero points, leaves int32. */
enum { QK_DEEPEST_PRODUCT = 33025 };

/* y = x @ other, for each index of the batches. The columns of y are adjacent, and its other
 * strides are positive. */
typedef struct qk_matmul_step {
  const qk_axis *batches;
  size_t rank;
  qk_axis rows, columns, depth;
  qkern_bounds bounds;
  uint32_t flags; /* a layer's rounding */
} qk_matmul_step;

/* The element types of the steps below, by NumPy's names. */
enum {
  QK_TYPE_BOOL,
  QK_TYPE_UINT8,
  QK_TYPE_UINT16,
  QK_TYPE_UINT32,
  QK_TYPE_UINT64,
  QK_TYPE_INT8,
  QK_TYPE_INT16,
  QK_TYPE_INT32,
  QK_TYPE_INT64,
  QK_TYPE_FLOAT16,
  QK_TYPE_BFLOAT16,
  QK_TYPE_FLOAT32,
  QK_TYPE_FLOAT64
};

/* y[i][j] = x[i][other[j]], where x is [outer][length] units. A negative index counts from the end,
 * and one that is out of range fails the run. */
typedef struct qk_gather_step {
  size_t outer, length, count, unit;
  int32_t index_type;
} qk_gather_step;

/* The rule finds the source of each row and column of y, unless a table gives it. */
typedef struct qk_nearest_step {
  qkern_resize_params rule;
  const uint32_t *rows, *columns;
} qk_nearest_step;

/* A dense array, as seen by an operator that works along its middle axis. */
typedef struct qk_along {
  size_t outer, depth, inner;
} qk_along;

typedef struct qk_softmax_step {
  qk_along shape;
  int32_t y_type; /* int16, or else the codes of x */
  double rate;    /* beta times the scale of x */
} qk_softmax_step;

typedef struct qk_arg_max_step {
  qk_along shape;
  int32_t y_type, x_type;
} qk_arg_max_step;

enum {
  QK_FUNCTION_ADD,
  QK_FUNCTION_SUBTRACT,
  QK_FUNCTION_MULTIPLY,
  QK_FUNCTION_DIVIDE,
  QK_FUNCTION_MINIMUM,
  QK_FUNCTION_MAXIMUM,
  QK_FUNCTION_PRODUCT, /* as MULTIPLY, but of the taps of x alone */
  QK_FUNCTION_EQUAL,   /* the comparisons give 1 or 0 */
  QK_FUNCTION_LESS,
  QK_FUNCTION_LESS_OR_EQUAL,
  QK_FUNCTION_PRELU,     /* x, times the other if x is negative */
  QK_FUNCTION_REMAINDER, /* with the sign of x */
  QK_FUNCTION_MODULO,    /* with the sign of the other */
  QK_FUNCTION_POWER,
  QK_FUNCTION_CAST, /* this and the rest take x alone, and the rest take only floats */
  QK_FUNCTION_IS_NAN,
  QK_FUNCTION_ABSOLUTE,
  QK_FUNCTION_SIGN,
  QK_FUNCTION_FLOOR,
  QK_FUNCTION_CEIL,
  QK_FUNCTION_ROUND,
  QK_FUNCTION_SQRT,
  QK_FUNCTION_EXP,
  QK_FUNCTION_LOG,
  QK_FUNCTION_LOG1P,
  QK_FUNCTION_SOFTPLUS,
  QK_FUNCTION_SIN,
  QK_FUNCTION_COS,
  QK_FUNCTION_ERF,
  QK_FUNCTION_TANH,
  QK_FUNCTION_SIGMOID,
  QK_FUNCTION_GELU,
  QK_FUNCTION_GELU_TANH,
  QK_FUNCTION_ELU,
  QK_FUNCTION_LEAKY_RELU
};

/* y = function(x, other), worked out in 64 bits and then given y's type. With `taps` there is no
 * other: the function combines that many elements of x, `tap_step` bytes apart, in order. Only
 * MULTIPLY takes both: it adds up the products of the taps of x and of the other. */
typedef struct qk_calculate_step {
  double alpha; /* of ELU and LEAKY_RELU */
  const qk_axis *axes;
  size_t rank, taps;
  ptrdiff_t tap_step, other_tap_step;
  int32_t function, y_type, x_type, other_type;
  int32_t padding; /* so that all 32-bit ABIs agree on the size */
} qk_calculate_step;

#endif
