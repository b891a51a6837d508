/* Arithmetic, casts, functions and reductions on strided arrays of any type, in plain C. */
#include "core/axes.h"
#include "core/tensor.h"
#include "elementwise/real_functions.h"
#include "floats/numbers.h"

enum { TASKS_PER_WORKER = 4, FEW_RESULTS = 8 };

/* ---- Functions of one float ---- */

static double round_down(double x) { return qk_round(x) > x ? qk_round(x) - 1 : qk_round(x); }

static double absolute(double x) { return x <= 0 ? 0 - x : x; }

/* qk_exp stops at 700, a little short of the largest double. */
static double exponential(double x) {
  return x < -700 ? 0 : x > 700 ? qk_exp(x / 2) * qk_exp(x / 2) : qk_exp(x);
}

/* Near zero it takes the series, since the distribution has lost those digits. */
static double error_function(double x) {
  if (x > -1e-3 && x < 1e-3) return 1.1283791670955126 * x * (1 - x * x / 3 * (1 - 0.3 * x * x));
  return 2 * qk_normal_distribution(x * 1.4142135623730951) - 1;
}

static double evaluate(int32_t function, double x, double alpha) {
  if (x != x) return function == QK_FUNCTION_IS_NAN ? 1 : x;
  switch (function) {
    case QK_FUNCTION_IS_NAN: return 0;
    case QK_FUNCTION_ABSOLUTE: return absolute(x);
    case QK_FUNCTION_SIGN: return (x > 0) - (x < 0);
    case QK_FUNCTION_FLOOR: return x == 0 ? x : round_down(x);
    case QK_FUNCTION_CEIL: return x == 0 ? x : -round_down(-x);
    case QK_FUNCTION_ROUND: return qk_round(x);
    case QK_FUNCTION_SQRT: return qk_sqrt(x);
    case QK_FUNCTION_EXP: return exponential(x);
    case QK_FUNCTION_LOG: return qk_ln(x);
    case QK_FUNCTION_LOG1P: return qk_ln1p(x);
    case QK_FUNCTION_SOFTPLUS: return (x > 0 ? x : 0) + qk_ln1p(exponential(-absolute(x)));
    case QK_FUNCTION_SIN: return qk_sin(x);
    case QK_FUNCTION_COS: return qk_cos(x);
    case QK_FUNCTION_ERF: return error_function(x);
    case QK_FUNCTION_TANH: return qk_tanh(x);
    case QK_FUNCTION_SIGMOID: return 1 / (1 + qk_exp(-x));
    case QK_FUNCTION_GELU: return x * qk_normal_distribution(x);
    case QK_FUNCTION_GELU_TANH:
      return x / 2 * (1 + qk_tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
    case QK_FUNCTION_ELU: return x < 0 ? alpha * (qk_exp(x) - 1) : x;
    default: return x < 0 ? x * alpha : x;
  }
}

/* ---- Functions of two numbers. a[i * step] takes the result, so a step of 0 reduces b. ---- */

#define COMBINE(expression)                                                     \
  if (step)                                                                     \
    for (size_t i = 0; i < count; i++) x = a[i], y = b[i], a[i] = (expression); \
  else                                                                          \
    for (size_t i = 0; i < count; i++) x = *a, y = b[i], *a = (expression);     \
  break
/* For the functions that never reduce. */
#define PAIRWISE(expression)                                                  \
  for (size_t i = 0; i < count; i++) x = a[i], y = b[i], a[i] = (expression); \
  break

/* As C's pow. Small whole powers are products, so a square is exactly x * x. */
static double real_power(double x, double y) {
  double size = absolute(x), result = 1;
  bool is_whole = qk_round(y) == y;
  if (is_whole && absolute(y) <= 64) {
    for (unsigned n = (unsigned)absolute(y); n; n /= 2, x *= x) result *= n % 2 ? x : 1;
    return y < 0 ? 1 / result : result;
  }
  if (x == 1) return 1;
  if (x != x || y != y) return x + y;
  if (x < 0 && size <= DBL_MAX && !is_whole) return qk_sqrt(x); /* NaN */
  if (size != 1) result = y == 0.5 ? qk_sqrt(size) : exponential(y * qk_ln(size));
  bool is_odd = is_whole && qk_round(y / 2) != y / 2;
  return is_odd && (x < 0 || 1 / x < 0) ? -result : result;
}

/* As C's fmod: long division, in which every subtraction is exact. */
static double real_remainder(double x, double y) {
  double rest = absolute(x), divisor = absolute(y), part = divisor;
  if (!(rest <= DBL_MAX && divisor > 0)) return qk_sqrt(-1); /* NaN */
  if (rest < divisor) return x;
  while (part * 2 <= rest) part *= 2;
  for (; part >= divisor; part /= 2) rest -= rest >= part ? part : 0;
  return x < 0 ? -rest : rest;
}

static double real_modulo(double x, double y) {
  double rest = real_remainder(x, y);
  if (rest == 0) return y < 0 ? -0.0 : 0.0;
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

static void combine_reals(int32_t function, double *restrict a, size_t step, const double *b,
                          size_t count) {
  double x, y;
  switch (function) {
    case QK_FUNCTION_ADD: COMBINE(x + y);
    case QK_FUNCTION_SUBTRACT: COMBINE(x - y);
    case QK_FUNCTION_PRODUCT:
    case QK_FUNCTION_MULTIPLY: COMBINE(x * y);
    case QK_FUNCTION_DIVIDE: COMBINE(x / y);
    case QK_FUNCTION_EQUAL: PAIRWISE(x == y);
    case QK_FUNCTION_LESS: PAIRWISE(x < y);
    case QK_FUNCTION_LESS_OR_EQUAL: PAIRWISE(x <= y);
    case QK_FUNCTION_PRELU: PAIRWISE(x < 0 ? x * y : x);
    case QK_FUNCTION_REMAINDER: PAIRWISE(real_remainder(x, y));
    case QK_FUNCTION_MODULO: PAIRWISE(real_modulo(x, y));
    case QK_FUNCTION_POWER: PAIRWISE(y == 2 ? x * x : real_power(x, y));
    case QK_FUNCTION_MINIMUM: COMBINE(x < y || x != x ? x : y);
    default: COMBINE(x > y || x != x ? x : y);
  }
}

/* Towards zero. Nothing traps: dividing by 0 gives 0, and the lowest integer over -1 wraps. */
static uint64_t quotient(uint64_t x, uint64_t y, uint64_t sign) {
  uint64_t size = y ? (x & sign ? 0 - x : x) / (y & sign ? 0 - y : y) : 0;
  return (x ^ y) & sign ? 0 - size : size;
}

static uint64_t whole_remainder(uint64_t x, uint64_t y, uint64_t sign) {
  return y ? x - quotient(x, y, sign) * y : 0;
}

static uint64_t whole_modulo(uint64_t x, uint64_t y, uint64_t sign) {
  uint64_t rest = whole_remainder(x, y, sign);
  return rest && (rest ^ y) & sign ? rest + y : rest;
}

/* It wraps. A negative power is a fraction, and so 0, unless x is 1 or -1. */
static uint64_t whole_power(uint64_t x, uint64_t y, uint64_t sign) {
  if (y & sign && x != 1 && x != UINT64_MAX) return 0;
  uint64_t result = 1;
  for (; y; y /= 2, x *= x) result *= y % 2 ? x : 1;
  return result;
}

/* `sign` is the top bit if the integers are signed, and else 0. */
static void combine_integers(int32_t function, uint64_t *restrict a, size_t step, const uint64_t *b,
                             size_t count, uint64_t sign) {
  uint64_t x, y;
  switch (function) {
    case QK_FUNCTION_ADD: COMBINE(x + y);
    case QK_FUNCTION_SUBTRACT: COMBINE(x - y);
    case QK_FUNCTION_PRODUCT:
    case QK_FUNCTION_MULTIPLY: COMBINE(x * y);
    case QK_FUNCTION_DIVIDE: COMBINE(quotient(x, y, sign));
    case QK_FUNCTION_EQUAL: PAIRWISE(x == y);
    case QK_FUNCTION_LESS: PAIRWISE((x ^ sign) < (y ^ sign));
    case QK_FUNCTION_LESS_OR_EQUAL: PAIRWISE((x ^ sign) <= (y ^ sign));
    case QK_FUNCTION_PRELU: PAIRWISE(x & sign ? x * y : x);
    case QK_FUNCTION_REMAINDER: PAIRWISE(whole_remainder(x, y, sign));
    case QK_FUNCTION_MODULO: PAIRWISE(whole_modulo(x, y, sign));
    case QK_FUNCTION_POWER: PAIRWISE(whole_power(x, y, sign));
    case QK_FUNCTION_MINIMUM: COMBINE((x ^ sign) < (y ^ sign) ? x : y);
    default: COMBINE((x ^ sign) > (y ^ sign) ? x : y);
  }
}

static void combine(const qk_calculate_step *s, qk_chunk *a, size_t first, size_t step,
                    const qk_chunk *b, size_t count) {
  uint64_t sign = (uint64_t)!qk_is_unsigned_type(s->x_type) << 63;
  if (qk_is_real_type(s->x_type))
    combine_reals(s->function, a->real + first, step, b->real, count);
  else
    combine_integers(s->function, a->whole + first, step, b->whole, count, sign);
}

/* ---- The loop ---- */

/* A piece is a chunk of the innermost axis. */
typedef struct {
  qk_plan head;
  qk_calculate_step step;
  qk_axis inner;
  size_t chunks, pieces, task_pieces;
  qk_axis outer[]; /* [step.rank] */
} calculate_plan;

/* Adds the taps after the first. Either loop takes each result's taps in the same order. */
static void reduce(const calculate_plan *p, qk_chunk *a, qk_chunk *b, const char *x, size_t count) {
  const qk_calculate_step *s = &p->step;
  for (size_t tap = 1; count >= FEW_RESULTS && tap < s->taps; tap++) {
    qk_load_chunk(b, count, s->x_type, x + (ptrdiff_t)tap * s->tap_step, p->inner.x);
    combine(s, a, 0, 1, b, count);
  }
  for (size_t i = 0; count < FEW_RESULTS && i < count; i++)
    for (size_t tap = 1; tap < s->taps; tap += QK_CHUNK) {
      size_t taps = qk_min(QK_CHUNK, s->taps - tap);
      const char *from = x + (ptrdiff_t)i * p->inner.x + (ptrdiff_t)tap * s->tap_step;
      qk_load_chunk(b, taps, s->x_type, from, s->tap_step);
      combine(s, a, i, 0, b, taps);
    }
}

/* Leaves the sums in the first of three chunks. */
static void add_products(const calculate_plan *p, qk_chunk *sums, const char *x, const char *other,
                         size_t count) {
  const qk_calculate_step *s = &p->step;
  qk_chunk *a = sums + 1, *b = sums + 2;
  memset(sums, 0, count * sizeof *sums->real);
  for (ptrdiff_t tap = 0; tap < (ptrdiff_t)s->taps; tap++) {
    qk_load_chunk(a, count, s->x_type, x + tap * s->tap_step, p->inner.x);
    qk_load_chunk(b, count, s->other_type, other + tap * s->other_tap_step, p->inner.other);
    if (qk_is_real_type(s->x_type))
      for (size_t i = 0; i < count; i++) sums->real[i] += a->real[i] * b->real[i];
    else
      for (size_t i = 0; i < count; i++) sums->whole[i] += a->whole[i] * b->whole[i];
  }
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const calculate_plan *p = plan;
  const qk_calculate_step *s = &p->step;
  qk_chunk *a = scratch, *b = a + 1;
  size_t end = qk_min(p->pieces, (task + 1) * p->task_pieces);
  for (size_t piece = task * p->task_pieces; piece < end; piece++) {
    qk_axis at = qk_offsets_at(p->outer, s->rank, piece / p->chunks);
    ptrdiff_t first = (ptrdiff_t)(piece % p->chunks * QK_CHUNK);
    size_t count = qk_min(QK_CHUNK, p->inner.size - (size_t)first);
    const char *x = (const char *)run->x + at.x + first * p->inner.x;
    qk_load_chunk(a, count, s->x_type, x, p->inner.x);
    if (s->taps && s->function == QK_FUNCTION_MULTIPLY) {
      add_products(p, a, x, (const char *)run->other + at.other + first * p->inner.other, count);
    } else if (s->taps) {
      reduce(p, a, b, x, count);
    } else if (s->function < QK_FUNCTION_CAST) {
      const char *other = (const char *)run->other + at.other + first * p->inner.other;
      qk_load_chunk(b, count, s->other_type, other, p->inner.other);
      combine(s, a, 0, 1, b, count);
    } else if (s->function > QK_FUNCTION_CAST) {
      for (size_t i = 0; i < count; i++) a->real[i] = evaluate(s->function, a->real[i], s->alpha);
    }
    char *y = (char *)run->y + at.y + first * p->inner.y;
    qk_store_chunk(a, count, s->x_type, s->y_type, y, p->inner.y);
  }
}

qkern_status qk_plan_calculate(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_calculate_step *s = o->params;
  size_t elements = qk_turns(s->axes, s->rank), rank = s->rank ? s->rank - 1 : 0;
  if (!elements) return QKERN_OK;
  calculate_plan *p = qk_new_plan(sizeof *p + rank * sizeof *p->outer, plan);
  if (!p) return qk_no_memory();
  p->step = *s;
  p->step.axes = NULL, p->step.rank = rank;
  p->inner = s->rank ? s->axes[rank] : (qk_axis){1, 0, 0, 0};
  for (size_t i = 0; i < rank; i++) p->outer[i] = s->axes[i];
  p->chunks = qk_divide_up(p->inner.size, QK_CHUNK);
  p->pieces = elements / p->inner.size * p->chunks;
  double each = s->function >= QK_FUNCTION_SQRT ? 100 : 2 * (double)qk_max(1, s->taps);
  size_t workers = qk_plan_workers(context, *plan, each * (double)elements);
  p->task_pieces = qk_divide_up(p->pieces, workers * TASKS_PER_WORKER);
  qk_plan_tasks(*plan, run_task, qk_divide_up(p->pieces, p->task_pieces), 3 * sizeof(qk_chunk));
  return QKERN_OK;
}
