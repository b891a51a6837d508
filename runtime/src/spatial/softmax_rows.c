/* The softmax of long rows. A row has only 256 different results, so once its largest code and its
 * sum are known, it goes through a table. */
#include "spatial/softmax_rows.h"

#include "portable/softmax_math.h"
#include "spatial/pooling.h"

enum {
  LANES = 64,
  TERMS_IN_32_BITS = 4096, /* each is at most 2^19 */
};

typedef struct {
  qk_plan head;
  const qk_kernel *maximum, *lookup;
  size_t depth;
  uint8_t flip;
  uint32_t powers[256];
  uint32_t terms[256]; /* from the longest distance to the shortest */
} rows_plan;

static int largest_code(const rows_plan *p, const uint8_t *x) {
  uint8_t best[2 * LANES];
  struct qk_pool_args args = {.x = x,
                              .y = best,
                              .pixels = 1,
                              .channels = LANES,
                              .rows = 1,
                              .columns = p->depth / LANES,
                              .column_step = LANES,
                              .flip = p->flip * 0x01010101u};
  qk_call(p->maximum, &args);
  memcpy(best + LANES, x + p->depth - LANES, LANES);
  return qk_largest_code(best, sizeof best, p->flip);
}

static uint64_t sum_of_terms(const rows_plan *p, const uint8_t *x, int top) {
  const uint32_t *terms = p->terms + 255 - top;
  size_t whole = p->depth - p->depth % p->head.kernel->block;
  uint64_t sum = 0;
  for (size_t done = 0; done < whole; done += TERMS_IN_32_BITS) {
    uint32_t part;
    qk_call(p->head.kernel,
            &(struct qk_sum_entries_args){x + done, qk_min(TERMS_IN_32_BITS, whole - done), terms,
                                          &part, p->flip});
    sum += part;
  }
  for (size_t i = whole; i < p->depth; i++) sum += terms[x[i] ^ p->flip];
  return sum;
}

static void run_task(const void *plan, const qk_run *run, size_t row, void *scratch) {
  (void)scratch;
  const rows_plan *p = plan;
  const uint8_t *x = qk_at(run->x, row * p->depth);
  int top = largest_code(p, x);
  qk_reciprocal reciprocal = qk_softmax_reciprocal(sum_of_terms(p, x, top), 1);
  uint8_t table[256];
  memset(table, p->flip, sizeof table);
  for (int distance = 0; distance <= top; distance++)
    if ((uint64_t)p->powers[distance] >> (reciprocal.shift - 1)) /* or its share is 0 */
      table[(top - distance) ^ p->flip] ^= (uint8_t)qk_share(p->powers[distance], reciprocal, 1);
  qk_call(p->lookup, &(struct qk_lookup_args){p->depth, qk_at(run->y, row * p->depth), x, table});
}

qkern_status qk_plan_softmax_rows(const qkern_context *context, qk_along shape, uint8_t flip,
                                  const uint32_t *powers, qk_plan **plan) {
  const qkern_target *target = qk_target(context);
  rows_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->head.kernel = qk_best_kernel(target, QK_SUM_ENTRIES);
  p->maximum =
      qk_find_kernel(target, &(qk_query){.role = QK_MAXPOOL, .window_columns = QK_EVERY_WIDTH});
  p->lookup = qk_best_kernel(target, QK_LOOKUP);
  p->depth = shape.depth, p->flip = flip;
  memcpy(p->powers, powers, sizeof p->powers);
  for (size_t distance = 0; distance < 256; distance++)
    p->terms[255 - distance] = qk_softmax_term(powers[distance]);
  qk_plan_workers(context, *plan, (double)shape.outer * (600 + (double)shape.depth));
  qk_plan_tasks(*plan, run_task, shape.outer, 0);
  return QKERN_OK;
}
