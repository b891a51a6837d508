/* Picking slices by index: for Gather, and for tables of floats. */
#include "floats/numbers.h"
#include "spatial/move.h"

enum { TASK_BYTES = 32 << 10 };

/* A task is some whole rows of y, or a chunk of the indices in one. */
typedef struct {
  qk_plan head;
  qk_gather_step step;
  size_t task_indices, spans, task_rows;
} gather_plan;

static void load_indices(const qk_gather_step *s, const qk_run *run, size_t first, size_t count,
                         qk_chunk *indices) {
  size_t size = qk_type_size(s->index_type);
  qk_load_chunk(indices, count, s->index_type, qk_at(run->other, first * size), (ptrdiff_t)size);
}

static inline void pick(char *y, const char *x, const qk_chunk *indices, size_t count,
                        size_t unit) {
  for (size_t i = 0; i < count; i++) memcpy(y + i * unit, x + indices->whole[i] * unit, unit);
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const gather_plan *p = plan;
  const qk_gather_step *s = &p->step;
  size_t first = task % p->spans * p->task_indices, row = task / p->spans * p->task_rows;
  size_t count = qk_min(p->task_indices, s->count - first);
  qk_chunk *indices = scratch;
  load_indices(s, run, first, count, indices);
  for (size_t i = 0; i < count; i++) indices->whole[i] += indices->integer[i] < 0 ? s->length : 0;
  for (size_t end = qk_min(s->outer, row + p->task_rows); row < end; row++) {
    char *y = qk_at(run->y, (row * s->count + first) * s->unit);
    const char *x = qk_at(run->x, row * s->length * s->unit);
    switch (s->unit) { /* a constant size turns the copy into one move */
      case 1: pick(y, x, indices, count, 1); break;
      case 4: pick(y, x, indices, count, 4); break;
      case 8: pick(y, x, indices, count, 8); break;
      default: pick(y, x, indices, count, s->unit);
    }
  }
}

static qkern_status check_and_run(const void *plan, const qk_run *run) {
  const qk_gather_step *s = &((const gather_plan *)plan)->step;
  qk_chunk *indices = (qk_chunk *)run->scratch;
  int64_t length = (int64_t)s->length, lowest = qk_is_unsigned_type(s->index_type) ? 0 : -length;
  for (size_t first = 0; first < s->count; first += QK_CHUNK) {
    size_t count = qk_min(QK_CHUNK, s->count - first);
    load_indices(s, run, first, count, indices);
    for (const int64_t *index = indices->integer; index < indices->integer + count; index++)
      QK_REQUIRE(*index >= lowest && *index < length,
                 "index %lld is out of bounds for an axis of size %zu", (long long)*index,
                 s->length);
  }
  qk_run_tasks(plan, run_task, run);
  return QKERN_OK;
}

qkern_status qk_plan_gather(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_gather_step *s = o->params;
  if (!s->outer || !s->count || !s->unit) return QKERN_OK;
  gather_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->step = *s;
  if (s->index_type != QK_TYPE_UINT8 || s->length < 256) p->head.run = check_and_run;
  p->task_indices = qk_even_part(s->count, qk_min(QK_CHUNK, TASK_BYTES / s->unit));
  p->spans = qk_divide_up(s->count, p->task_indices);
  p->task_rows = qk_max(1, TASK_BYTES / (s->count * s->unit));
  qk_plan_workers(context, *plan, (double)s->outer * (double)s->count * (2 + (double)s->unit / 10));
  qk_plan_tasks(*plan, run_task, p->spans * qk_divide_up(s->outer, p->task_rows), sizeof(qk_chunk));
  return QKERN_OK;
}
