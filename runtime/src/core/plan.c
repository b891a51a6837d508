#include "core/plan.h"

#include "core/float_mode.h"

void *qk_new_plan(size_t size, qk_plan **plan) {
  *plan = qk_allocate(size);
  return *plan ? memset(*plan, 0, size) : NULL;
}

qkern_status qk_adopt(qk_plan *plan, qk_plan *const *part, qkern_status status) {
  if (!*part) return status;
  (*part)->next_part = plan->parts;
  plan->parts = *part;
  plan->cycles += (*part)->cycles;
  plan->scratch_size = qk_max(plan->scratch_size, (*part)->scratch_size);
  return status;
}

qkern_status qk_adopt_alternative(qk_plan *plan, qk_plan *const *part, qkern_status status) {
  double cycles = plan->cycles;
  qk_adopt(plan, part, status);
  plan->cycles = cycles;
  return status;
}

void qk_free_plan(qk_plan *plan, bool recycle) {
  for (qk_plan *next; plan; plan = next) {
    next = plan->next_part;
    qk_free_plan(plan->parts, recycle);
    qk_release(recycle && plan->spare ? atomic_exchange(plan->spare, plan->owned) : plan->owned);
    qk_release(plan);
  }
}

qkern_status qk_run_plan(const qk_plan *plan, const qk_run *run) {
  if (plan && plan->run) return plan->run(plan, run);
  if (plan) qk_run_tasks(plan, plan->task, run);
  return QKERN_OK;
}

qkern_status qk_use_up(qk_plan *plan, qk_run *run, qkern_status status) {
  if (status == QKERN_OK && plan) {
    if (plan->scratch_size && !(run->scratch = qk_allocate(plan->scratch_size)))
      status = qk_no_memory();
    else
      status = qk_run_plan(plan, run);
  }
  qk_release(run->scratch);
  qk_free_plan(plan, true);
  return status;
}

static void *data_of(const qkern_tensor *t) { return t ? t->data : NULL; }

qkern_status qk_run_once(const qkern_context *context, qk_planner *planner, const qk_operands *o) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_run_once(context, planner, o));
  QK_TRY(qk_require_all_kernels());
  qk_plan *plan = NULL;
  qkern_status status = planner(context, o, &plan);
  qk_run run = {context, data_of(o->y), data_of(o->x), data_of(o->other), NULL, {NULL}};
  return qk_use_up(plan, &run, status);
}
