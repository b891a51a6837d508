/* Quantizing to uint8, with the scale and the zero point that ONNX's formula finds for the data. */
#include "floats/quantize.h"

enum { TASKS_PER_WORKER = 4 };

static qkern_status run_choice(const void *plan, const qk_run *run) {
  float low, high, *chosen = run->y;
  qk_run scan = {run->context, &low, run->x, &high, .scratch = run->scratch};
  QK_TRY(qk_run_plan(((const qk_plan *)plan)->parts, &scan));
  float scale = (high - low) / 255;
  chosen[0] = scale == 0 ? 1 : scale;
  chosen[1] = (float)qk_round(qk_clamp(0 - low / chosen[0], 0, 255));
  return QKERN_OK;
}

qkern_status qk_plan_choose_quantization(const qkern_context *context, const qk_operands *o,
                                         qk_plan **plan) {
  if (!qk_new_plan(sizeof **plan, plan)) return qk_no_memory();
  qk_plan *scan = NULL;
  QK_TRY(qk_adopt(*plan, &scan,
                  qk_plan_range(context, &(qk_operands){o->y, o->x, o->y, NULL}, &scan)));
  (*plan)->run = run_choice;
  (*plan)->kernel = scan->kernel;
  return QKERN_OK;
}

typedef struct {
  qk_plan head;
  size_t size, part;
} quantizing_plan;

/* Every CPU divides exactly, even by a denormal, so this kernel serves for any scale. */
static void quantize_part(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const quantizing_plan *p = plan;
  const float *chosen = run->other;
  struct qk_quantize_dividing_args args = {.factor = chosen[0], .offset = (int32_t)chosen[1]};
  qk_map_job job = {p->head.kernel,   &args,
                    sizeof args,      .y.element_size = 1,
                    .input_count = 1, .inputs[0].element_size = 4};
  size_t first = task * p->part;
  const void *x = (const float *)run->x + first;
  (void)scratch;
  qk_map_run(&job, qk_min(p->part, p->size - first), qk_at(run->y, first), &x);
}

qkern_status qk_plan_quantize_by(const qkern_context *context, const qk_operands *o,
                                 qk_plan **plan) {
  size_t size = qk_elements(o->x);
  if (!size) return QKERN_OK;
  quantizing_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->head.kernel = qk_best_kernel(qk_target(context), QK_QUANTIZE_DIVIDING);
  size_t workers = qk_plan_workers(context, *plan, 0.5 * (double)size);
  size_t tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;
  p->size = size, p->part = qk_round_up(qk_divide_up(size, tasks), QK_MAP_LARGEST_BLOCK);
  qk_plan_tasks(*plan, quantize_part, qk_divide_up(size, p->part), 0);
  return QKERN_OK;
}
