#include "conv/matmul_thin.h"

#include "core/tensor.h"

enum {
  MOST_LINES = 64,  /* in one call that weighs them */
  FEWEST_LINES = 4, /* of long ones: each is a stream for the CPU to fetch ahead */
  LONG_LINE = 512,
  CODES_A_CALL = 4096
};

static qk_thin_operand operand_of(const qkern_tensor *t, ptrdiff_t along, ptrdiff_t depth_step) {
  return (qk_thin_operand){along, depth_step, qk_unsigned_zero(t), qk_flip(t->dtype)};
}

qk_thin_product qk_plan_thin(const qkern_target *target, const qk_operands *o, qk_axis results,
                             qk_axis depth) {
  qk_thin_product p = {NULL, operand_of(o->x, results.x, depth.x),
                       operand_of(o->other, results.other, depth.other), depth.size};
  bool dots = depth.x == 1 && depth.other == 1;
  bool weighs = (!results.x && results.other == 1) || (results.x == 1 && !results.other);
  if (!depth.size || !(dots || weighs)) return p;
  const qk_kernel *kernel = qk_best_kernel(target, dots ? QK_DOT_LINES : QK_WEIGH_LINES);
  if (kernel && (dots ? depth.size : results.size) >= kernel->block) p.kernel = kernel;
  return p;
}

static void dot(const qk_thin_product *p, const uint8_t *a, const uint8_t *b, size_t count,
                int32_t *sums) {
  size_t block = p->kernel->block, fresh = (p->depth - 1) % block + 1;
  struct qk_dot_lines_args args = {.a = a,
                                   .b = b,
                                   .sums = sums,
                                   .lines = count,
                                   .a_step = p->a.result_step,
                                   .b_step = p->b.result_step,
                                   .last = p->depth - block,
                                   .a_flip = p->a.flip * 0x01010101u,
                                   .b_flip = p->b.flip * 0x01010101u,
                                   .a_zero_point = (uint32_t)p->a.zero_point * 0x01010101u,
                                   .b_zero_point = (uint32_t)p->b.zero_point * 0x01010101u};
  memset(args.mask + block - fresh, 0xFF, fresh);
  qk_call(p->kernel, &args);
}

/* The last vector of each line steps back to end with it, and has sums of its own until the end. */
static void weigh(const qk_thin_product *p, const qk_thin_operand *vector, const uint8_t *codes,
                  const qk_thin_operand *matrix, const uint8_t *x, size_t count, int32_t *sums) {
  size_t block = p->kernel->block, rest = count % block, whole = count - rest;
  size_t most = qk_min(MOST_LINES, qk_max(FEWEST_LINES, CODES_A_CALL / count));
  int32_t weights[MOST_LINES], total_weight = 0;
  memset(sums, 0, (whole + block) * sizeof *sums);
  /* A CPU fetches ahead badly for two streams in one page, so a call's long lines lie far apart. */
  size_t calls = qk_divide_up(p->depth, most), spacing = count >= LONG_LINE ? calls : 1;
  ptrdiff_t step = (ptrdiff_t)spacing * matrix->depth_step;
  for (size_t call = 0; call < calls; call++) {
    size_t first = spacing > 1 ? call : call * most;
    size_t lines = qk_min(most, qk_divide_up(p->depth - first, spacing));
    for (size_t i = 0; i < lines; i++) {
      uint8_t code = codes[(ptrdiff_t)(first + i * spacing) * vector->depth_step];
      total_weight += weights[i] = (code ^ vector->flip) - vector->zero_point;
    }
    const uint8_t *line = x + (ptrdiff_t)first * matrix->depth_step;
    struct qk_weigh_lines_args args = {line, weights, sums, lines, whole, step, matrix->flip};
    if (whole) qk_call(p->kernel, &args);
    args.x = line + count - block, args.sums += whole, args.size = block;
    if (rest) qk_call(p->kernel, &args);
  }
  memmove(sums + whole, sums + whole + block - rest, rest * sizeof *sums);
  for (size_t i = 0; i < count; i++) sums[i] -= total_weight * matrix->zero_point;
}

void qk_sum_thin(const qk_thin_product *p, const uint8_t *a, const uint8_t *b, size_t count,
                 int32_t *sums) {
  if (p->kernel->role == QK_DOT_LINES)
    dot(p, a, b, count, sums);
  else if (p->b.result_step)
    weigh(p, &p->a, a, &p->b, b, count, sums);
  else
    weigh(p, &p->b, b, &p->a, a, count, sums);
}
