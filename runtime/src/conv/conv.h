/* What the convolution algorithms share: the layer, a job for it, its epilogue and its plan. */
#ifndef QK_CONV_H
#define QK_CONV_H

#include "core/plan.h"
#include "core/steps.h"
#include "core/tensor.h"
#include "gemm/layouts.h"
#include "gemm/tiling.h"

typedef struct qk_channel {
  double bias; /* real, or in accumulator units */
  float scale;
  int32_t zero_point; /* of the int8 weights */
  int32_t weight_sum; /* of (weight - zero point) */
  /* The sums of its positive terms and of its negative terms' magnitudes: they bound the result. */
  uint32_t positive, negative;
} qk_channel;

/* The head of an algorithm's packed weights, which are one allocation and never change.
 * Its kernels sum (weight - zero point) * (unsigned code - center), and then `surplus` more. */
typedef struct qk_packed {
  size_t groups, nr;   /* channel blocks hold nr channels, and restart at each of these groups */
  bool steps_back;     /* the last block overlaps the one before, to end with the channels */
  size_t spare_blocks; /* that its kernels may read after the last channel block */
  int32_t center;
  const uint32_t *surplus;            /* for each output channel, or NULL for none */
  _Atomic(void *) spare_epilogues[2]; /* of the last calls: [1] for int32 results */
  _Atomic(void *) kept_epilogues[2];  /* likewise, but never changed: all dynamic jobs share them */
} qk_packed;

struct qkern_conv {
  const qkern_target *target;
  qkern_conv_params params; /* without its pointers; output_min and output_max always hold */
  size_t group_inputs, group_outputs;
  size_t depth; /* weights in one filter */
  bool has_zero_points;
  /* [out_channels][kernel_height][kernel_width][group_inputs]. NULL if each job brings them. */
  const int8_t *weights;
  qk_channel *channels;
  _Atomic(qk_packed *) *packed; /* [QK_MAX_ALGORITHMS], made on first use */
  /* [QK_MOST_RECASTS], likewise: see conv/recast.h. NULL if it is one itself. */
  _Atomic(struct qk_kept_recast *) *recasts;
};

enum { QK_MOST_RECASTS = 8 };

/* What to compute. Unlike the public API it can start anywhere in x, and write to a strided y. */
typedef struct qk_job {
  const qkern_conv *conv;
  const int8_t *weights; /* the layer's, for as long as planning takes */
  qkern_tensor x, y;     /* their data is not used */
  qkern_bounds bounds;
  ptrdiff_t top, left;            /* where the first window starts: negative in the padding */
  size_t y_offset;                /* of the first pixel, from the run's y */
  size_t y_pixel, y_row, y_image; /* strides, in bytes */
  bool runs_often;                /* its plan is a model's, and not made for one call */
  bool is_dynamic;                /* x always has a scale of 1 and a zero point of 0 */
  bool is_last_resort;            /* it seldom runs, so one plan must do for all inputs */
  const qk_kernel *flip;          /* for staging; planning finds it */
} qk_job;

/* For float results, the run's `other` is this: the quantization of each pixel of x. */
typedef struct qk_row_quantization {
  float *scales;
  int32_t *zero_points; /* as unsigned codes; both are readable for mr more entries */
} qk_row_quantization;

/* What turns sums into results, for every algorithm: the bias, the rounding and the clamp. */
typedef struct qk_epilogue {
  _Alignas(QK_WIDEST_VECTOR) struct qk_output output; /* SSE2 reads it aligned */
  qkern_tensor x, y;                                  /* made for these */
  qkern_bounds bounds;
  bool finish_in_c;    /* see qk_plan_finish_in_c */
  qk_layout layout;    /* of its blocks: their nr, and the traits of the kernel that reads them */
  int32_t center;      /* that their biases allow for */
  size_t block_size;   /* bytes of a channel block */
  size_t group_blocks; /* channel blocks in a group */
  char *blocks;
} qk_epilogue;

/* The head of each algorithm's plan. */
typedef struct qk_conv_plan {
  qk_plan head;
  qk_job job;
  const qk_packed *packed;
  const qk_epilogue *epilogue;
  qk_plan *table, *add; /* the rest of the epilogue; each may be NULL */
  size_t other_pixel;   /* bytes between the pixels of what is added */
  qk_plan *sums;        /* if it finishes in C */
  /* For an algorithm that has `suits`: that, and the plan for the inputs that it does not suit. */
  bool (*suits)(const struct qk_conv_plan *plan, const qk_run *run);
  qk_plan *otherwise;
} qk_conv_plan;

typedef struct qk_algorithm {
  const char *name;
  bool (*fits)(const qk_job *job);
  /* Whether it beats the algorithms after it, by a rule on the shape. */
  bool (*pays)(const qk_job *job);
  /* Leaves *packed NULL if it cannot prove that these weights give exact results. */
  qkern_status (*pack)(const qkern_conv *conv, qk_packed **packed);
  /* The kernel that does most of the work, for users to see. */
  const qk_kernel *(*kernel)(const qk_job *job, const qk_packed *packed);
  /* One that reads the channel blocks, and writes the results. */
  const qk_kernel *(*writer)(const qk_job *job, const qk_packed *packed);
  /* Fills in the zeroed rest of a plan of `plan_size` bytes. Each of its tasks ends in qk_finish.
   */
  qkern_status (*plan)(const qkern_context *context, qk_conv_plan *plan);
  size_t plan_size;
  /* NULL, unless its speed depends on the codes. It is exact for all, and each run asks this. */
  bool (*suits)(const qk_conv_plan *plan, const qk_run *run);
} qk_algorithm;

/* Of a role whose kernels make codes, the form that rounds as the layer does. */
#define QK_ROUNDED(conv, ROLE) ((conv)->params.flags & QKERN_TFLITE_ROUNDING ? ROLE##_TFLITE : ROLE)

/* The target's algorithms, best first, and then NULL. */
const qk_algorithm *qk_nth_algorithm(const qkern_target *target, size_t n);

/* The most that a channel's weights of one sign may add up to, if every sum is to fit int32. */
enum { QK_HEAVIEST_FILTER = INT32_MAX / 255 };

/* qkern_conv_create, for a layer that is only ever run in parts. A channel may be too heavy, and
 * then has its `positive` or `negative` capped. */
qkern_status qk_conv_create_for_parts(const qkern_context *context, const qkern_conv_params *params,
                                      qkern_conv **conv);

/* qkern_conv_create, for int8 weights that the layer does not copy: each qk_layer_step has them. */
qkern_status qk_conv_create_without_weights(const qkern_context *context,
                                            const qkern_conv_params *params, qkern_conv **conv);

/* A layer of another shape, whose channels repeat those of `like`, and whose weights are all zero.
 * The caller writes some of like's weights into it, and then has it weighed. It keeps the bounds of
 * like's sums, so it splits a huge bias in the same way. */
qkern_status qk_conv_create_like(const qkern_conv *like, const qkern_conv_params *shape,
                                 qkern_conv **conv);
qkern_status qk_conv_weigh_like(const qkern_conv *like, qkern_conv *conv);

/* Copies weights, made int8 by xor with `flip`. */
void qk_copy_weights(int8_t *to, const uint8_t *from, size_t count, uint8_t flip);
qk_magnitudes qk_weigh_filter(const qkern_conv *conv, size_t c);

/* Their params are a qk_layer_step. */
qk_planner qk_plan_conv, qk_plan_conv_transpose;
/* So are those of this 1x1 layer from floats to floats, which quantizes each pixel by itself. */
qk_planner qk_plan_dynamic;
/* And of one from codes to floats, whose `other` is the result of qk_plan_choose_quantization. */
qk_planner qk_plan_dynamic_codes;

/* The checks that convolutions share with transposed ones. */
qkern_status qk_check_layer_tensors(const qkern_tensor *x, const qkern_tensor *y);

/* A job with the layer's own padding and bounds, and a dense y. */
qk_job qk_dense_job(const qkern_conv *conv, const qkern_tensor *x, const qkern_tensor *y);
/* Chooses an algorithm, and packs for it unless that is done. The tensors must have been checked.
 */
qkern_status qk_plan_job(const qkern_context *context, const qk_job *job, qk_plan **plan);
qkern_status qk_conv_describe(const qk_job *job, qkern_conv_info *info);
void qk_conv_release_packed(qkern_conv *conv);

/* Takes the layer's spare epilogue, or a new one, and remakes it if it was for other scales. */
qkern_status qk_take_epilogue(qk_conv_plan *plan, qk_packed *packed, const qk_kernel *writer);
/* For a kernel whose center is not that of the packed weights. */
void qk_set_center(qk_conv_plan *plan, int32_t center);

/* Plans the step's table and its add, if it has them. */
qkern_status qk_fuse(const qkern_context *context, const qk_operands *operands, qk_conv_plan *plan);
/* Applies those to some channels of a block, which the calling task has just written. */
void qk_finish(const qk_conv_plan *plan, const qk_run *run, qk_block block, size_t channel,
               size_t channels);

/* For a channel that kernels cannot requantize exactly, this takes int32 sums and scales them in C.
 * That needs a bias or sums near the ends of int32: see conv/requantize.h. */
qkern_status qk_plan_finish_in_c(const qkern_context *context, qk_conv_plan *plan);

/* Channel c's weights, cut into runs of k. */
static inline qk_filter qk_filter_of(const qkern_conv *conv, size_t c, size_t k) {
  return (qk_filter){conv->weights + c * conv->depth, conv->depth / k, k,
                     conv->channels[c].zero_point};
}

/* The first channel of a group's nth block. */
static inline size_t qk_block_start(const qk_packed *packed, size_t channels, size_t block) {
  size_t last = qk_max(channels, packed->nr) - packed->nr;
  return packed->steps_back ? qk_min(block * packed->nr, last) : block * packed->nr;
}

static inline size_t qk_extent(size_t kernel, size_t dilation) {
  return qk_add(qk_mul(kernel - 1, dilation), 1);
}

static inline bool qk_has_winograds_shape(const qkern_conv_params *p) {
  return p->kernel_height == 3 && p->kernel_width == 3 && p->stride_height == 1 &&
         p->stride_width == 1 && p->dilation_height == 1 && p->dilation_width == 1 &&
         p->groups == 1;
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

/* Makes all the pixels of a pointwise job one row. */
static inline void qk_flatten(qk_job *job) {
  job->x.width = job->y.width = qk_job_pixels(job);
  job->x.batch = job->x.height = job->y.batch = job->y.height = 1;
  job->y_image = job->y_row = job->y.width * job->y_pixel;
}

static inline char *qk_job_output(const qk_job *job, const qk_run *run, size_t image, size_t row,
                                  size_t column) {
  size_t offset = image * job->y_image + row * job->y_row + column * job->y_pixel;
  return qk_at(run->y, job->y_offset + offset);
}

#endif
