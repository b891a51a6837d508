/* Softmax from codes to codes, in TFLite's fixed point. */
#include "core/tensor.h"
#include "portable/softmax_math.h"
#include "spatial/scores.h"
#include "spatial/softmax_rows.h"

typedef struct {
  qk_scores_plan scores;
  uint32_t powers[256];
} softmax_plan;

/* e^-x with 31 fraction bits, where x has 26: a polynomial for its last quarter, times a constant
 * for each higher bit. */
static int32_t power_of(int32_t x) {
  /* e^(-1/4), e^(-1/2) and so on, to e^-16 */
  static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308,
                                    39332535,   720401,     242};
  const int32_t quarter = 1 << 24, third = 715827883, middle = 1895147668; /* e^(-1/8) */
  if (!x) return INT32_MAX;
  int32_t quarters = (x - 1) / quarter, t = (1 << 28) - 32 * (x - quarters * quarter);
  int32_t t2 = qk_times_fraction(t, t), t3 = qk_times_fraction(t2, t);
  int32_t higher = qk_times_fraction(((qk_times_fraction(t2, t2) + 2) >> 2) + t3, third);
  int32_t power = middle + qk_times_fraction(middle, t + ((higher + t2 + 1) >> 1));
  for (const int32_t *factor = factors; quarters; quarters >>= 1, factor++)
    if (quarters & 1) power = qk_times_fraction(power, *factor);
  return power;
}

/* Distances that are too large to count keep their zeros. */
static void fill_powers(uint32_t *powers, double rate) {
  double fraction = qk_clamp(rate * 0x1p26, 0, INT32_MAX);
  int shift = 0;
  if (fraction <= 1) fraction = 0;
  for (; fraction * 0x1p31 + 0.5 >= 0x1p31; shift++) fraction /= 2;
  int32_t multiplier = (int32_t)(fraction * 0x1p31 + 0.5);
  for (int64_t distance = 0; distance < 256 && distance << shift <= 31 << 26; distance++) {
    int32_t x = -qk_times_fraction(-(int32_t)(distance << shift), multiplier);
    powers[distance] = (uint32_t)power_of(x);
  }
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const qk_scores_plan *p = plan;
  qk_scores matrix = qk_load_scores(p, run->x, task, scratch);
  bool is_direct = p->arrangement == QK_AS_STORED;
  struct qk_softmax_args args = {
      .x = matrix.x,
      .lines = p->lines,
      .columns = matrix.columns,
      .stride = matrix.stride,
      .y = is_direct ? qk_at(run->y, matrix.offset) : qk_at(scratch, p->matrix_size),
      .joined = p->arrangement == QK_JOINED ? p->shape.depth : 0,
      .powers = ((const softmax_plan *)plan)->powers,
      .terms = qk_at(scratch, 2 * p->matrix_size),
      .flip = p->flip * 0x01010101u,
  };
  qk_call(p->head.kernel, &args);
  if (!is_direct) qk_store_scores(p, &matrix, args.y, run->y);
}

static void run_int16_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  (void)scratch;
  const softmax_plan *p = plan;
  qk_along s = p->scores.shape;
  size_t offset = task / s.inner * s.depth * s.inner + task % s.inner;
  qk_softmax_column(qk_at(run->x, offset), qk_at(run->y, 2 * offset), s.depth, s.inner, p->powers,
                    p->scores.flip, 2);
}

qkern_status qk_plan_softmax(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_softmax_step *s = o->params;
  size_t columns = s->shape.outer * s->shape.inner;
  if (!columns || !s->shape.depth) return QKERN_OK;
  uint32_t powers[256] = {0};
  fill_powers(powers, s->rate);
  bool is_long = s->shape.inner == 1 && s->shape.depth >= QK_SHORTEST_TABLED_ROW;
  if (is_long && s->y_type != QK_TYPE_INT16 && !qk_is_role_pinned(QK_SOFTMAX))
    return qk_plan_softmax_rows(context, s->shape, qk_flip(o->x->dtype), powers, plan);
  softmax_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  memcpy(p->powers, powers, sizeof powers);
  qk_scores_plan *scores = &p->scores;
  scores->shape = s->shape, scores->flip = qk_flip(o->x->dtype);
  if (s->y_type == QK_TYPE_INT16) {
    qk_plan_workers(context, *plan, (double)columns * (40 + 8 * (double)s->shape.depth));
    qk_plan_tasks(*plan, run_int16_task, columns, 0);
    return QKERN_OK;
  }
  scores->head.kernel = qk_best_kernel(qk_target(context), QK_SOFTMAX);
  size_t tasks = qk_arrange_scores(context, scores, 2);
  size_t terms = qk_mul(scores->lines + 1, scores->head.kernel->block * sizeof(uint32_t));
  qk_plan_tasks(*plan, run_task, tasks, qk_add(2 * scores->matrix_size, terms));
  return QKERN_OK;
}

static qkern_status check_and_plan(const qkern_context *context, const qk_operands *o,
                                   qk_plan **plan) {
  const qkern_tensor *x = o->x, *y = o->y;
  size_t axis = *(const size_t *)o->params;
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_codes("y", y));
  QK_TRY(qk_check_shape("y", y, x));
  QK_REQUIRE(axis < 4, "axis is %zu; it must be from 0 to 3", axis);
  QK_REQUIRE(
      y->dtype == x->dtype && y->scale == 1.0f / 256 && qk_unsigned_zero(y) == 0,
      "y must have the dtype of x, a scale of 1/256 and the smallest code as its zero point");
  if (!qk_elements(x)) return QKERN_OK;
  const size_t sizes[] = {x->batch, x->height, x->width, x->channels};
  qk_softmax_step step = {{1, sizes[axis], 1}, QK_TYPE_UINT8, x->scale};
  for (size_t i = 0; i < 4; i++)
    if (i != axis) *(i < axis ? &step.shape.outer : &step.shape.inner) *= sizes[i];
  return qk_plan_softmax(context, &(qk_operands){y, x, NULL, &step}, plan);
}

qkern_status qkern_softmax(const qkern_context *context, const qkern_tensor *x, size_t axis,
                           const qkern_tensor *y) {
  return qk_run_once(context, check_and_plan, &(qk_operands){y, x, NULL, &axis});
}
