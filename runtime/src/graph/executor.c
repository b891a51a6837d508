#include "graph/executor.h"

#include "core/float_mode.h"
#include "core/parallel.h"

enum { CYCLES_OF_A_SMALL_PROGRAM = 2000000 }; /* a larger one hardly ever loses by threads */

qkern_status qk_program_create(const qkern_context *context, const size_t *steps,
                               qk_program **program) {
  (void)context;
  *program = qk_allocate(qk_add(sizeof **program, qk_mul(*steps, sizeof(qk_planned_step))));
  if (!*program) return qk_no_memory();
  **program = (qk_program){.room = *steps};
  return QKERN_OK;
}

void qk_program_destroy(qk_program *program) {
  for (size_t i = 0; i < program->count; i++) qk_free_plan(program->steps[i].plan, false);
  qk_release(program);
}

static size_t most_workers(const qk_plan *plan) {
  size_t workers = plan->workers;
  for (const qk_plan *part = plan->parts; part; part = part->next_part)
    workers = qk_max(workers, most_workers(part));
  return workers;
}

qkern_status qk_program_plan(const qkern_context *context, qk_program *program, qk_planner *planner,
                             const qk_step *step, const qk_place *places, const char *name) {
  QK_REQUIRE(program->count < program->room, "the program is full");
  qk_planned_step *planned = &program->steps[program->count++];
  *planned = (qk_planned_step){NULL, {{0, 0}}, ""};
  memcpy(planned->places, places, step->tensor_count * sizeof *places);
  memcpy(planned->name, name, qk_min(strlen(name), QK_LONGEST_NAME));
  qk_step described = *step; /* planners refuse data that is NULL, and never read it */
  for (size_t i = 0; i < 3; i++) described.tensors[i].data = program;
  qk_operands operands = qk_operands_of(&described);
  QK_TRY(planner(context, &operands, &planned->plan));

  const qk_plan *plan = planned->plan;
  if (!plan) return QKERN_OK;
  program->cycles += plan->cycles;
  program->workers = qk_max(program->workers, most_workers(plan));
  program->scratch_size = qk_max(program->scratch_size, plan->scratch_size);
  return QKERN_OK;
}

static qkern_status blame(const qk_planned_step *step, qkern_status status) {
  char reason[160];
  snprintf(reason, sizeof reason, "%s", qkern_last_error());
  return qk_fail(status, "%s: %s", step->name, reason);
}

static qkern_status run_steps(const qkern_context *context, const qk_program *program,
                              void *const *buffers, size_t first, size_t end, qk_watch watch) {
  double unwatched = 0;
  for (const qk_planned_step *step = program->steps + first; step < program->steps + end; step++) {
    if (!step->plan) continue;
    if (watch && unwatched >= QK_CYCLES_BETWEEN_WATCHES) {
      if (watch()) return qk_fail(QKERN_UNSUPPORTED, "the run was interrupted");
      unwatched = 0;
    }
    unwatched += step->plan->cycles;
    void *data[QK_MOST_OPERANDS];
    for (size_t i = 0; i < QK_MOST_OPERANDS; i++)
      data[i] = qk_at(buffers[step->places[i].buffer], step->places[i].offset);
    qk_run run = {context, data[0], data[1], data[2], buffers[0], {data[3], data[4]}};
    qkern_status status = qk_run_plan(step->plan, &run);
    if (status != QKERN_OK) return blame(step, status);
  }
  return QKERN_OK;
}

qkern_status qk_program_run(const qkern_context *context, const qk_program *program,
                            void *const *buffers, size_t first, size_t end, qk_watch watch) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_program_run(context, program, buffers, first, end, watch));
  qkern_context own = *context; /* the process may have fewer CPUs than when it planned */
  if (program->workers < 2) return run_steps(&own, program, buffers, first, end, watch);
  bool is_tried = !own.parallel_for && end - first == program->count &&
                  program->cycles < CYCLES_OF_A_SMALL_PROGRAM;
  qk_trials *trials = (qk_trials *)&program->trials;
  qk_turn turn = is_tried ? qk_start_turn(trials) : (qk_turn){false, 0, 0};
  own.threads = turn.is_alone ? 1 : own.threads ? own.threads : qkern_num_threads();
  bool uses_pool = own.threads > 1 && !own.parallel_for;
  if (uses_pool) qk_pool_keep_awake(true);
  qkern_status status = run_steps(&own, program, buffers, first, end, watch);
  if (uses_pool) qk_pool_keep_awake(false);
  if (is_tried) qk_end_turn(trials, turn);
  return status;
}
