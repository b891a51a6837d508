/* The index of the first maximum along an axis: by a kernel for codes, and else in plain C. */
#include "floats/numbers.h"
#include "spatial/scores.h"

enum { TASK_COLUMNS = 16 }; /* of anything but codes */

typedef struct {
  qk_scores_plan scores;
  int32_t x_type;
  size_t index_size;
} arg_max_plan;

static void store_index(const arg_max_plan *p, void *y, size_t at, size_t index) {
  if (p->index_size == 4)
    ((int32_t *)y)[at] = (int32_t)index;
  else
    ((int64_t *)y)[at] = (int64_t)index;
}

/* The kernel finds a winner in each column of the joined lines, and the best of those is first. */
static size_t winner_of_row(const qk_scores_plan *p, struct qk_arg_max_args args) {
  const uint8_t *row = args.x;
  int32_t lines[QK_WIDEST_VECTOR];
  size_t winner = 0;
  args.y = lines, args.index_size = sizeof *lines;
  for (size_t first = 0; first < p->lines; first += QK_MOST_LINES) {
    args.x = row + first * args.stride, args.lines = qk_min(QK_MOST_LINES, p->lines - first);
    qk_call(p->head.kernel, &args);
    for (size_t column = 0; column < args.columns; column++) {
      size_t at = (first + (size_t)lines[column]) * args.stride + column;
      if ((row[at] ^ p->flip) + (at < winner) > (row[winner] ^ p->flip)) winner = at;
    }
  }
  return winner;
}

static void run_on_codes(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const arg_max_plan *p = plan;
  qk_scores matrix = qk_load_scores(&p->scores, run->x, task, scratch);
  struct qk_arg_max_args args = {
      .x = matrix.x,
      .lines = p->scores.lines,
      .columns = matrix.columns,
      .stride = matrix.stride,
      .y = qk_at(run->y, matrix.first * p->index_size),
      .index_size = p->index_size,
      .flip = p->scores.flip * 0x01010101u,
  };
  if (p->scores.arrangement == QK_JOINED)
    store_index(p, run->y, matrix.first, winner_of_row(&p->scores, args));
  else
    qk_call(p->scores.head.kernel, &args);
}

static bool is_greater(int32_t type, const qk_chunk *chunk, size_t a, size_t b) {
  if (qk_is_real_type(type)) return chunk->real[a] > chunk->real[b];
  return qk_is_unsigned_type(type) ? chunk->whole[a] > chunk->whole[b]
                                   : chunk->integer[a] > chunk->integer[b];
}

/* Nothing is greater than a NaN, which is greater than nothing, so one wins only if it is first. */
static size_t winner_of_numbers(const arg_max_plan *p, const char *x, size_t stride,
                                qk_chunk *chunk) {
  size_t depth = p->scores.shape.depth, winner = 0;
  /* Chunks overlap by one element, whose place the winner so far takes. */
  for (size_t first = 0; first + 1 < depth; first += QK_CHUNK - 1) {
    size_t count = qk_min(QK_CHUNK, depth - first), best = 0;
    qk_load_chunk(chunk, count, p->x_type, x + first * stride, (ptrdiff_t)stride);
    qk_load_chunk(chunk, 1, p->x_type, x + winner * stride, 0);
    for (size_t i = 1; i < count; i++) best = is_greater(p->x_type, chunk, i, best) ? i : best;
    if (best) winner = first + best;
  }
  return winner;
}

/* The same for float32, which is common enough to be read where it lies. */
static size_t winner_of_floats(const char *x, size_t depth, size_t stride) {
  size_t winner = 0;
  float best, value;
  memcpy(&best, x, sizeof best);
  for (size_t i = 1; i < depth; i++) {
    memcpy(&value, x + i * stride, sizeof value);
    winner ^= (winner ^ i) & -(size_t)(value > best); /* a branch would often be mispredicted */
    best = value > best ? value : best;
  }
  return winner;
}

static void run_on_numbers(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const arg_max_plan *p = plan;
  qk_along s = p->scores.shape;
  size_t size = qk_type_size(p->x_type), stride = s.inner * size, first = task * TASK_COLUMNS;
  size_t end = qk_min(first + TASK_COLUMNS, s.outer * s.inner);
  for (size_t column = first, outer = first / s.inner, inner = first % s.inner; column < end;
       column++) {
    const char *x = qk_at(run->x, outer * s.depth * stride + inner * size);
    store_index(p, run->y, column,
                p->x_type == QK_TYPE_FLOAT32 ? winner_of_floats(x, s.depth, stride)
                                             : winner_of_numbers(p, x, stride, scratch));
    if (++inner == s.inner) inner = 0, outer++;
  }
}

qkern_status qk_plan_arg_max(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_arg_max_step *s = o->params;
  size_t columns = s->shape.outer * s->shape.inner;
  if (!columns) return QKERN_OK;
  arg_max_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->scores.shape = s->shape, p->x_type = s->x_type, p->index_size = qk_type_size(s->y_type);
  if (qk_type_size(s->x_type) > 1) {
    qk_plan_workers(context, *plan, (double)columns * (40 + 4 * (double)s->shape.depth));
    qk_plan_tasks(*plan, run_on_numbers, qk_divide_up(columns, TASK_COLUMNS), sizeof(qk_chunk));
    return QKERN_OK;
  }
  p->scores.flip = s->x_type == QK_TYPE_INT8 ? 0x80 : 0;
  p->scores.head.kernel = qk_best_kernel(qk_target(context), QK_ARG_MAX);
  size_t tasks = qk_arrange_scores(context, &p->scores, 0.3);
  qk_plan_tasks(*plan, run_on_codes, tasks, p->scores.matrix_size);
  return QKERN_OK;
}
