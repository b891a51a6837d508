/* Between floats and codes. */
#include "floats/quantize.h"

enum { LONG_RUN = 96, TASK_ELEMENTS = 16 << 10 };

/* Scales that are not ordinary go to the plain C kernel, on every target. */
static const qk_kernel *kernel_for(const qkern_context *context, qk_role role, bool ordinary) {
  const qkern_target *target = qk_target(context);
  while (!ordinary && target->base) target = target->base;
  return qk_best_kernel(target, role);
}

static qk_map_job conversion(const qkern_tensor *x, const qkern_tensor *y) {
  return (qk_map_job){
      .cycles = 0.25, .y = qk_array_of(y), .input_count = 1, .inputs = {qk_array_of(x)}};
}

/* Checks each index's scale and zero point, and makes the kernels' factor and offset of them. */
static qkern_status load_axis(const qkern_tensor *codes, const qkern_per_axis *per_axis,
                              size_t length, bool to_codes, float *factors, int32_t *offsets,
                              bool *ordinary) {
  const float *scales = per_axis->scales;
  const int32_t *zero_points = per_axis->zero_points;
  uint32_t flip = qk_flip(codes->dtype), unusual = 0;
  for (size_t i = 0; i < length; i++) { /* with no branch, so that it is vectorized */
    uint32_t zero = (uint32_t)zero_points[i] + flip;
    unusual |= (zero > 255) | !qk_is_ordinary(scales[i]);
    offsets[i] = (int32_t)(to_codes ? zero : 0 - zero);
  }
  for (size_t i = 0; unusual && i < length; i++) {
    qkern_tensor one = {.dtype = codes->dtype, .scale = scales[i], .zero_point = zero_points[i]};
    QK_TRY(qk_check_description("an index of the axis", &one));
  }
  for (size_t i = 0; i < length; i++) factors[i] = to_codes ? 1 / scales[i] : scales[i];
  *ordinary = !unusual;
  return QKERN_OK;
}

/* Where each index of the axis has long runs of elements, they go to the kernel for one scale. */
typedef struct {
  qk_plan head; /* owns the factors, and after them the offsets */
  qk_map_job job;
  size_t elements, length, run;
  uint32_t flip;
} runs_plan;

static void convert_runs(const void *plan, const qk_run *run, size_t task, void *scratch) {
  (void)scratch;
  const runs_plan *p = plan;
  const float *factors = p->head.owned;
  const int32_t *offsets = qk_at(factors, 4 * p->length);
  qk_map_job job = p->job;
  size_t at = task * TASK_ELEMENTS, end = qk_min(p->elements, at + TASK_ELEMENTS);
  for (size_t i = at / p->run % p->length, size = p->run - at % p->run; at < end; size = p->run) {
    struct qk_quantize_args to_codes = {
        .factor = factors[i], .offset = offsets[i], .flip = p->flip};
    struct qk_dequantize_args to_floats = {
        .factor = factors[i], .offset = offsets[i], .flip = p->flip};
    job.args = job.y.element_size == 1 ? (void *)&to_codes : &to_floats;
    job.args_size = job.y.element_size == 1 ? sizeof to_codes : sizeof to_floats;
    const void *x = qk_at(run->x, at * job.inputs[0].element_size);
    qk_map_run(&job, qk_min(size, end - at), qk_at(run->y, at * job.y.element_size), &x);
    at += size, i = i + 1 < p->length ? i + 1 : 0;
  }
}

static qkern_status plan_runs(const qkern_context *context, runs_plan made, qk_plan **plan) {
  runs_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) {
    qk_release(made.job.owned);
    return qk_no_memory();
  }
  *p = made;
  p->head.owned = p->job.owned, p->head.kernel = p->job.kernel, p->job.input_count = 1;
  qk_plan_workers(context, *plan, p->job.cycles * (double)p->elements);
  qk_plan_tasks(*plan, convert_runs, qk_divide_up(p->elements, TASK_ELEMENTS), 0);
  return QKERN_OK;
}

static qkern_status plan_per_axis(const qkern_context *context, const qk_operands *o,
                                  qk_plan **plan) {
  const qkern_tensor *x = o->x, *y = o->y;
  const qkern_per_axis *per_axis = o->params;
  QK_TRY(qk_check_dimension(per_axis));
  qk_map_job job = conversion(x, y);
  size_t length = job.y.shape[per_axis->dimension];
  QK_REQUIRE(!length || (per_axis->scales && per_axis->zero_points),
             "scales or zero_points is NULL");
  float *factors = job.owned = qk_allocate(qk_mul(length, 8));
  if (!factors) return qk_no_memory();
  int32_t *offsets = qk_at(factors, 4 * length);
  job.input_count = 3;
  job.inputs[1] = (qk_array){factors, 4, {1, 1, 1, 1}};
  job.inputs[2] = (qk_array){offsets, 4, {1, 1, 1, 1}};
  job.inputs[1].shape[per_axis->dimension] = job.inputs[2].shape[per_axis->dimension] = length;

  bool to_codes = qk_is_code(y->dtype), ordinary = false;
  struct qk_quantize_each_args quantizing = {.flip = qk_four_times(qk_flip(y->dtype))};
  struct qk_dequantize_each_args dequantizing = {.flip = qk_flip(x->dtype)};
  job.args = to_codes ? (void *)&quantizing : &dequantizing;
  job.args_size = to_codes ? sizeof quantizing : sizeof dequantizing;
  qkern_status status =
      load_axis(to_codes ? y : x, per_axis, length, to_codes, factors, offsets, &ordinary);
  if (status != QKERN_OK) {
    qk_release(factors);
    return status;
  }
  size_t run = 1;
  for (size_t d = per_axis->dimension + 1; d < QK_MAP_RANK; d++) run *= job.y.shape[d];
  if (run < LONG_RUN) {
    job.kernel = kernel_for(context, to_codes ? QK_QUANTIZE_EACH : QK_DEQUANTIZE_EACH, ordinary);
    return qk_plan_broadcast(context, &job, plan);
  }
  job.kernel = kernel_for(context, to_codes ? QK_QUANTIZE : QK_DEQUANTIZE, ordinary);
  uint32_t flip = to_codes ? quantizing.flip : dequantizing.flip;
  return plan_runs(
      context,
      (runs_plan){
          .job = job, .elements = qk_elements(y), .length = length, .run = run, .flip = flip},
      plan);
}

/* With an axis, the tensor's own scale and zero point do not count. */
static qkern_status check_codes(const char *name, const qkern_tensor *t, bool has_axis) {
  if (!t || !has_axis) return qk_check_codes(name, t);
  qkern_tensor plain = *t;
  plain.scale = 1;
  plain.zero_point = 0;
  return qk_check_codes(name, &plain);
}

static qkern_status check_quantizing(const qk_operands *o, bool per_axis) {
  QK_TRY(qk_check_floats("x", o->x));
  QK_TRY(check_codes("y", o->y, per_axis));
  return qk_check_shape("y", o->y, o->x);
}

static qkern_status plan_one_scale(const qkern_context *context, const qk_operands *o, qk_role role,
                                   bool ordinary, const void *args, size_t args_size,
                                   qk_plan **plan) {
  qk_map_job job = conversion(o->x, o->y);
  job.kernel = kernel_for(context, role, ordinary);
  job.args = args;
  job.args_size = args_size;
  return qk_plan_map(context, &job, plan);
}

qkern_status qk_plan_quantize(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  bool per_axis = o->params;
  QK_TRY(check_quantizing(o, per_axis));
  if (per_axis) return plan_per_axis(context, o, plan);
  qk_elementwise e = qk_elementwise_of(o, NULL, NULL);
  struct qk_quantize_args args = {0};
  return plan_one_scale(context, o, QK_QUANTIZE, qk_fill_quantize(&e, &args), &args, sizeof args,
                        plan);
}

qkern_status qk_plan_quantize_dividing(const qkern_context *context, const qk_operands *o,
                                       qk_plan **plan) {
  QK_TRY(check_quantizing(o, false));
  qk_elementwise e = qk_elementwise_of(o, NULL, NULL);
  struct qk_quantize_dividing_args args = {0};
  return plan_one_scale(context, o, QK_QUANTIZE_DIVIDING, qk_fill_quantize_dividing(&e, &args),
                        &args, sizeof args, plan);
}

qkern_status qk_plan_quantize_away(const qkern_context *context, const qk_operands *o,
                                   qk_plan **plan) {
  QK_TRY(check_quantizing(o, false));
  qk_elementwise e = qk_elementwise_of(o, NULL, NULL);
  struct qk_quantize_away_args args = {0};
  return plan_one_scale(context, o, QK_QUANTIZE_AWAY, qk_fill_quantize_away(&e, &args), &args,
                        sizeof args, plan);
}

qkern_status qk_plan_dequantize(const qkern_context *context, const qk_operands *o,
                                qk_plan **plan) {
  const qkern_tensor *x = o->x, *y = o->y;
  bool per_axis = o->params;
  QK_TRY(check_codes("x", x, per_axis));
  QK_TRY(qk_check_floats("y", y));
  QK_TRY(qk_check_shape("y", y, x));
  if (per_axis) return plan_per_axis(context, o, plan);
  qk_elementwise e = qk_elementwise_of(o, NULL, NULL);
  struct qk_dequantize_args args = {0};
  return plan_one_scale(context, o, QK_DEQUANTIZE, qk_fill_dequantize(&e, &args), &args,
                        sizeof args, plan);
}

qkern_status qkern_quantize(const qkern_context *context, const qkern_tensor *x,
                            const qkern_tensor *y, const qkern_per_axis *per_axis) {
  return qk_run_once(context, qk_plan_quantize, &(qk_operands){y, x, NULL, per_axis});
}

qkern_status qkern_dequantize(const qkern_context *context, const qkern_tensor *x,
                              const qkern_tensor *y, const qkern_per_axis *per_axis) {
  return qk_run_once(context, qk_plan_dequantize, &(qk_operands){y, x, NULL, per_axis});
}
