/* ---- Transposed convolution (a section of qkern.h) ---- */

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
