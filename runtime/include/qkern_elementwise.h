/* Part of qkern.h: include that instead. */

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

enum { QKERN_SIGMOID, QKERN_HARDSIGMOID, QKERN_TANH, QKERN_HARDSWISH, QKERN_SILU, QKERN_GELU,
       QKERN_LEAKY_RELU };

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
