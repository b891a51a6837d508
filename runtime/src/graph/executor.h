/* Planning and running a program's steps, with no knowledge of any one operator. */
#ifndef QK_EXECUTOR_H
#define QK_EXECUTOR_H

#include "core/plan.h"
#include "graph/program.h"
#include "graph/trials.h"

typedef struct qk_planned_step {
  qk_plan *plan; /* NULL if the step has nothing to do */
  qk_place places[QK_MOST_OPERANDS];
  char name[QK_LONGEST_NAME + 1];
} qk_planned_step;

struct qk_program {
  size_t count, room;
  size_t scratch_size; /* the most that a step needs */
  size_t workers;      /* likewise */
  double cycles;
  qk_trials trials; /* all that a run changes */
  qk_planned_step steps[];
};

/* Plans the next step, in the default float mode, and does not look at its kind. */
qkern_status qk_program_plan(const qkern_context *context, qk_program *program, qk_planner *planner,
                             const qk_step *step, const qk_place *places, const char *name);

static inline qk_operands qk_operands_of(const qk_step *step) {
  const qkern_tensor *t = step->tensors;
  return (qk_operands){t, t + 1, step->tensor_count > 2 ? t + 2 : NULL, step->params};
}

#endif
