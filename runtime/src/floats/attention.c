/* Attention, a head at a time. A task packs that head's keys and values from wherever they lie, and
 * takes a few queries at a time through all three stages, so the scores never leave the cache:
 *
 *   queries --@ keys--> scores --* scale + mask, softmax--> shares --@ values--> y
 *
 * The results are those of the three steps run one after another. */
#include "floats/constants.h"
#include "floats/float_steps.h"

enum { SCORES_BYTES = 8 << 10, TASKS_PER_WORKER = 4 };

typedef struct {
  qk_plan head;
  qk_attention_step step;
  qk_multiplier multiplier;
  qk_float_kernel softmax;
  size_t padded;              /* the keys, rounded up to the softmax's blocks */
  size_t together;            /* queries */
  size_t task_queries, parts; /* of each head */
  size_t values_at, scores_at, shares_at, bias_at; /* the keys come first */
} attention_plan;

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const attention_plan *p = plan;
  const qk_attention_step *s = &p->step;
  const qk_multiplier *m = &p->multiplier;
  size_t first = qk_take_digit(&task, p->parts) * p->task_queries;
  size_t end = qk_min(s->queries, first + p->task_queries);
  char *keys = scratch, *values = keys + p->values_at;
  char *scores = keys + p->scores_at, *shares = keys + p->shares_at;
  float *bias = qk_at(scratch, p->bias_at);
  size_t keys_size = qk_packed_floats_size(m, s->depth, s->keys);
  memset(keys + keys_size, 0, qk_packed_floats_size(m, s->depth, p->padded) - keys_size);
  qk_pack_floats(m, keys, qk_nth_matrix(run->other, &s->k, s->batches, task), &s->k, s->depth,
                 s->keys);
  qk_pack_floats(m, values, qk_nth_matrix(run->more[0], &s->v, s->batches, task), &s->v, s->keys,
                 s->value_depth);

  const char *q = qk_nth_matrix(run->x, &s->q, s->batches, task);
  const char *mask = s->has_mask ? qk_nth_matrix(run->more[1], &s->mask, s->batches, task) : NULL;
  char *y = qk_nth_matrix(run->y, &s->y, s->batches, task);
  ptrdiff_t stride = 4 * (ptrdiff_t)p->padded;
  bool each_has_a_mask = mask && s->mask.row;
  struct qk_softmax_floats_args args = {.size = p->padded,
                                        .y = (float *)shares,
                                        .x = (const float *)scores,
                                        .bias = bias,
                                        .bias_stride = each_has_a_mask ? stride : 0,
                                        .scale = s->scale,
                                        .nan = s->zeroes_nans ? 0 : QK_ONE_NAN,
                                        QK_SOFTMAX_CONSTANTS};
  if (!mask) qk_fill_no_bias(bias, s->keys, p->padded);
  for (size_t query = first; query < end; query += p->together) {
    ptrdiff_t at = (ptrdiff_t)query;
    args.rows = qk_min(p->together, end - query);
    if (each_has_a_mask || (mask && query == first))
      qk_pad_rows(bias, mask + at * s->mask.row, each_has_a_mask ? args.rows : 1, s->keys,
                  s->mask.row, p->padded, -INFINITY);
    qk_multiply(m, (qk_product){scores, q + at * s->q.row, keys, args.rows, s->depth, p->padded,
                                stride, s->q.row});
    qk_call_floats(&p->softmax, &args);
    qk_multiply(m, (qk_product){y + at * s->y.row, shares, values, args.rows, s->keys,
                                s->value_depth, s->y.row, stride});
  }
}

qkern_status qk_plan_attention(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_attention_step *s = o->params;
  size_t heads = s->batches[0] * s->batches[1];
  QK_REQUIRE(s->keys && s->depth, "there are no keys, or they are empty");
  if (!heads || !s->queries || !s->value_depth) return QKERN_OK;
  attention_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->step = *s;
  p->multiplier = qk_best_multiplier(context);
  p->softmax = qk_best_float_kernel(context, QK_FLOAT_SOFTMAX);
  p->head.kernel = p->multiplier.multiply.kernel;
  p->padded = qk_round_up(s->keys, p->softmax.kernel->block);
  size_t mr = p->head.kernel->mr, row_bytes = qk_mul(p->padded, 4);
  p->together = mr * qk_max(1, SCORES_BYTES / mr / row_bytes);

  double scores = (double)heads * (double)s->queries * (double)p->padded;
  size_t workers =
      qk_plan_workers(context, *plan, scores * (1 + (double)(s->depth + s->value_depth) / 12));
  size_t parts_wanted = workers > 1 ? qk_divide_up(workers * TASKS_PER_WORKER, heads) : 1;
  p->task_queries = qk_round_up(qk_divide_up(s->queries, parts_wanted), mr);
  p->parts = qk_divide_up(s->queries, p->task_queries);

  size_t size = qk_packed_floats_size(&p->multiplier, s->depth, p->padded);
  p->values_at = qk_reserve(&size, qk_packed_floats_size(&p->multiplier, s->keys, s->value_depth));
  p->scores_at = qk_reserve(&size, qk_mul(p->together, row_bytes));
  p->shares_at = qk_reserve(&size, qk_mul(p->together, row_bytes));
  p->bias_at = qk_reserve(&size, qk_mul(p->together, row_bytes));
  qk_plan_tasks(*plan, run_task, heads * p->parts, size);
  return QKERN_OK;
}
