/* What the convolution algorithms share: the layer, one call of it, and its requantization. */
#ifndef QK_CONV_H
#define QK_CONV_H

#include <stdatomic.h>

#include "gemm/layouts.h"
#include "core/tensor.h"

typedef struct qk_channel {
  double bias; /* real, or in accumulator units */
  float scale;
  int32_t zero_point; /* of the int8 weights */
  int32_t weight_sum; /* of (weight - zero point) */
  /* The sums of its positive terms and of its negative terms' magnitudes: they bound the result. */
  uint32_t positive, negative;
} qk_channel;

typedef struct qk_plan qk_plan;

/* The head of an algorithm's packed weights, which are one allocation and never change.
 * Its kernels sum (weight - zero point) * (unsigned code - center), and then `surplus` more. */
typedef struct qk_packed {
  size_t groups, nr; /* channel blocks hold nr channels, and restart at each of these groups */
  int32_t center;
  const uint32_t *surplus; /* for each output channel, or NULL for none */
  _Atomic(qk_plan *) spare_plan;
} qk_packed;

struct qkern_conv {
  const qkern_target *target;
  qkern_conv_params params; /* without its pointers; output_min and output_max always hold */
  size_t group_inputs, group_outputs;
  size_t depth; /* weights in one filter */
  bool has_zero_points;
  int8_t *weights; /* [out_channels][kernel_height][kernel_width][group_inputs] */
  qk_channel *channels;
  _Atomic(qk_packed *) *packed; /* [QK_MAX_ALGORITHMS], made on first use */
};

/* One call. Unlike the public API it can start anywhere in x, and write to a strided y. */
typedef struct qk_job {
  const qkern_context *context;
  const qkern_conv *conv;
  qkern_tensor x, y;
  ptrdiff_t top, left;            /* where the first window starts: negative in the padding */
  size_t y_pixel, y_row, y_image; /* strides, in bytes */
  const float *row_scales;        /* float results: the quantization of each pixel of x */
  const int32_t *row_zero_points; /* as unsigned codes; both are readable for mr more entries */
} qk_job;

/* What depends on the scales and zero points of x and y. */
struct qk_plan {
  struct qk_output output;
  qkern_tensor x, y;   /* made for these */
  bool finish_in_c;    /* see qk_conv_finish_in_c */
  size_t block_size;   /* bytes of a channel block */
  size_t group_blocks; /* channel blocks in a group */
  char *blocks;
};

typedef struct qk_algorithm {
  const char *name;
  bool (*fits)(const qk_job *job);
  /* Whether it beats the algorithms after it, by a rule on the shape. */
  bool (*pays)(const qk_job *job);
  /* Leaves *packed NULL if it cannot prove that these weights give exact results. */
  qkern_status (*pack)(const qkern_conv *conv, qk_packed **packed);
  qkern_status (*run)(const qk_job *job, const qk_packed *packed, const qk_plan *plan);
  /* The kernel that does most of the work, for users to see. */
  const qk_kernel *(*kernel)(const qk_job *job, const qk_packed *packed);
} qk_algorithm;

/* The most that a channel's weights of one sign may add up to, if every sum is to fit int32. */
enum { QK_HEAVIEST_FILTER = INT32_MAX / 255 };

/* qkern_conv_create, for a layer that is only ever run in parts. A channel may be too heavy, and
 * then has its `positive` or `negative` capped. */
qkern_status qk_conv_create_for_parts(const qkern_context *context, const qkern_conv_params *params,
                                      qkern_conv **conv);

/* Copies channel c's weights, made int8 by xor with `flip`, and adds them up. */
qk_magnitudes qk_load_filter(qkern_conv *conv, size_t c, const uint8_t *weights, uint8_t flip);

/* A job with the layer's own padding and a dense y. */
qk_job qk_dense_job(const qkern_context *context, const qkern_conv *conv, const qkern_tensor *x,
                    const qkern_tensor *y);
/* Chooses an algorithm and runs it. The tensors must have been checked. */
qkern_status qk_conv_execute(const qk_job *job);
qkern_status qk_conv_describe(const qk_job *job, qkern_conv_info *info);
void qk_conv_release_packed(qkern_conv *conv);

/* A call borrows the spare plan, remakes it if it was made for other scales, and gives it back. */
qkern_status qk_borrow_plan(const qk_job *job, qk_packed *packed, qk_plan **plan);
void qk_return_plan(qk_packed *packed, qk_plan *plan);

/* For a bias that leaves int32 beside sums that span half of it (a depth above 32,000): the
 * kernels' float offset could cancel there, so this takes int32 sums and scales them in double. */
qkern_status qk_conv_finish_in_c(const qk_job *job);

/* Channel c's weights, cut into runs of k. */
static inline qk_filter qk_filter_of(const qkern_conv *conv, size_t c, size_t k) {
  return (qk_filter){conv->weights + c * conv->depth, conv->depth / k, k,
                     conv->channels[c].zero_point};
}

static inline size_t qk_extent(size_t kernel, size_t dilation) {
  return qk_add(qk_mul(kernel - 1, dilation), 1);
}

static inline size_t qk_job_pixels(const qk_job *job) {
  return job->y.batch * job->y.height * job->y.width;
}

static inline double qk_job_macs(const qk_job *job) {
  return (double)qk_job_pixels(job) * (double)job->y.channels * (double)job->conv->depth;
}

static inline bool qk_job_is_dense(const qk_job *job) {
  return job->y_row == job->y.width * job->y_pixel && job->y_image == job->y.height * job->y_row;
}

static inline char *qk_job_output(const qk_job *job, size_t image, size_t row, size_t column) {
  return qk_at(job->y.data, image * job->y_image + row * job->y_row + column * job->y_pixel);
}

#endif
