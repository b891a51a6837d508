/* TFLite's two averages, and its sum. None counts padding. Their limits keep every sum inside the
 * range that qk_encode_fixed_point takes. */
#include "core/fixed_point.h"
#include "spatial/pooling.h"

enum { MOST_POOLED = 1 << 21, MOST_IN_A_MEAN = 1 << 22 };

static void encode(const qk_pooling *job, qk_fixed_point m, struct qk_pool_args *args) {
  int64_t taps = (int64_t)(args->rows * args->columns), bias = -taps * qk_unsigned_zero(&job->x);
  qk_encode_fixed_point(m, job->any_width->traits, bias, bias + 255 * taps, args->scaling);
  args->bias = (int32_t)((uint32_t)bias + args->scaling[QK_FIXED_BIAS]);
}

/* AVERAGE_POOL_2D divides, and rounds half away from zero. With two more bits between the roundings
 * than the divisor has, the first can neither make a tie nor break one. */
static void scale_pool(const qk_pooling *job, double with_padding, struct qk_pool_args *args) {
  (void)with_padding;
  qk_fixed_point m = qk_fixed_point_of(0.25 / (double)(args->rows * args->columns));
  m.left = 2;
  encode(job, m, args);
}

/* MEAN divides the fraction of its multiplier, and rounds that down. */
static void scale_mean(const qk_pooling *job, double with_padding, struct qk_pool_args *args) {
  (void)with_padding;
  size_t taps = args->rows * args->columns;
  qk_fixed_point m = qk_fixed_point_of((double)job->x.scale / job->y.scale);
  int32_t exponent = m.left - m.right, bits = 0;
  while (taps >> (bits + 1) && bits < 31 + exponent) bits++;
  int32_t fraction = (int32_t)(((int64_t)m.fraction << bits) / (int64_t)taps);
  encode(job, qk_with_exponent(fraction, exponent - bits), args);
}

static void scale_sum(const qk_pooling *job, double with_padding, struct qk_pool_args *args) {
  (void)with_padding;
  encode(job, qk_fixed_point_of((double)job->x.scale / job->y.scale), args);
}

qkern_status qk_plan_average_tflite(const qkern_context *context, const qk_operands *o,
                                    qk_plan **plan) {
  const qk_average_step *step = o->params;
  QK_TRY(qk_start_average(o, &step->windows, QK_AVGPOOL_TFLITE, plan));
  qk_pooling *job = (qk_pooling *)*plan;
  job->of_sums = QK_ROUND_SUMS_TFLITE;
  if (!(step->flags & (QK_MEAN | QK_SUM))) {
    job->x.zero_point = job->y.zero_point = 0; /* it takes the codes as they are */
    job->scale = scale_pool;
    return qk_finish_average(context, job, MOST_POOLED);
  }
  QK_REQUIRE(job->x.scale < 0x1p20 * job->y.scale,
             "scale is %g; it must be more than 2^-20 of the input's, %g", (double)job->y.scale,
             (double)job->x.scale);
  if (step->flags & QK_SUM) {
    int32_t left = qk_fixed_point_of((double)job->x.scale / job->y.scale).left;
    job->scale = scale_sum;
    return qk_finish_average(context, job, (size_t)MOST_IN_A_MEAN >> left);
  }
  job->scale = scale_mean;
  return qk_finish_average(context, job, MOST_IN_A_MEAN);
}
