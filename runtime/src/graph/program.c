#include "graph/program.h"

#include "conv/conv.h"
#include "floats/numbers.h"
#include "floats/quantize.h"
#include "spatial/move.h"
#include "spatial/pooling.h"
#include "spatial/resize.h"
#include "spatial/scores.h"

static qk_planner *const planners[] = {
    [QK_STEP_CONV] = qk_plan_conv,
    [QK_STEP_CONV_TRANSPOSE] = qk_plan_conv_transpose,
    [QK_STEP_DYNAMIC] = qk_plan_dynamic,
    [QK_STEP_QUANTIZE] = qk_plan_quantize,
    [QK_STEP_QUANTIZE_DIVIDING] = qk_plan_quantize_dividing,
    [QK_STEP_QUANTIZE_AWAY] = qk_plan_quantize_away,
    [QK_STEP_DEQUANTIZE] = qk_plan_dequantize,
    [QK_STEP_LOOKUP] = qk_plan_lookup,
    [QK_STEP_CLAMP] = qk_plan_clamp,
    [QK_STEP_ADD] = qk_plan_add,
    [QK_STEP_MUL] = qk_plan_mul,
    [QK_STEP_ADD_TFLITE] = qk_plan_add_tflite,
    [QK_STEP_MUL_TFLITE] = qk_plan_mul_tflite,
    [QK_STEP_AVERAGE_TFLITE] = qk_plan_average_tflite,
    [QK_STEP_MAX_POOL] = qk_plan_max_pool,
    [QK_STEP_AVERAGE_POOL] = qk_plan_average_pool,
    [QK_STEP_PAD] = qk_plan_pad,
    [QK_STEP_COPY] = qk_plan_copy,
    [QK_STEP_GATHER] = qk_plan_gather,
    [QK_STEP_NEAREST] = qk_plan_nearest,
    [QK_STEP_BILINEAR] = qk_plan_bilinear,
    [QK_STEP_SOFTMAX] = qk_plan_softmax,
    [QK_STEP_ARG_MAX] = qk_plan_arg_max,
    [QK_STEP_CALCULATE] = qk_plan_calculate,
};

typedef struct {
  qk_plan *plan; /* NULL if the step has nothing to do */
  qk_place places[3];
  char name[sizeof((qk_step *)NULL)->name];
} planned_step;

struct qk_program {
  size_t count, room;
  bool uses_threads;
  planned_step steps[];
};

qkern_status qk_program_create(const qkern_context *context, const size_t *steps,
                               qk_program **program) {
  (void)context;
  *program = qk_allocate(qk_add(sizeof **program, qk_mul(*steps, sizeof(planned_step))));
  if (!*program) return qk_no_memory();
  **program = (qk_program){0, *steps, false};
  return QKERN_OK;
}

void qk_program_destroy(qk_program *program) {
  for (size_t i = 0; i < program->count; i++) qk_free_plan(program->steps[i].plan, false);
  qk_release(program);
}

static qk_operands operands_of(const qk_step *step) {
  const qkern_tensor *t = step->tensors;
  return (qk_operands){t, t + 1, step->tensor_count > 2 ? t + 2 : NULL, step->params};
}

qkern_status qk_program_add(const qkern_context *context, qk_program *program, const qk_step *step,
                            qk_step_info *info) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_program_add(context, program, step, info));
  QK_REQUIRE(program->count < program->room, "the program is full");
  planned_step *planned = &program->steps[program->count++];
  planned->plan = NULL;
  memcpy(planned->places, step->places, sizeof step->places);
  memcpy(planned->name, step->name, sizeof step->name);
  qk_step described = *step; /* planners refuse data that is NULL, and never read it */
  for (size_t i = 0; i < 3; i++) described.tensors[i].data = program;
  qk_operands operands = operands_of(&described);
  QK_TRY(planners[step->kind](context, &operands, &planned->plan));

  const qk_plan *plan = planned->plan ? planned->plan : &(qk_plan){0};
  program->uses_threads |= qk_is_worth_threads(plan->cycles);
  *info = (qk_step_info){plan->scratch_size, (float)plan->cycles, "", ""};
  if (plan->algorithm) snprintf(info->algorithm, sizeof info->algorithm, "%s", plan->algorithm);
  if (plan->kernel) snprintf(info->kernel, sizeof info->kernel, "%s", plan->kernel->name);
  return QKERN_OK;
}

static qkern_status blame(const planned_step *step, qkern_status status) {
  char reason[160];
  snprintf(reason, sizeof reason, "%s", qkern_last_error());
  return qk_fail(status, "%s: %s", step->name, reason);
}

qkern_status qk_program_run(const qkern_context *context, const qk_program *program,
                            void *const *buffers, size_t first, size_t end, qk_watch watch) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_program_run(context, program, buffers, first, end, watch));
  qkern_context own = *context; /* the process may have fewer CPUs than when it planned */
  if (program->uses_threads && !own.threads) own.threads = qkern_num_threads();
  double unwatched = 0;
  for (const planned_step *step = program->steps + first; step < program->steps + end; step++) {
    if (!step->plan) continue;
    if (watch && unwatched >= QK_CYCLES_BETWEEN_WATCHES) {
      if (watch()) return qk_fail(QKERN_UNSUPPORTED, "the run was interrupted");
      unwatched = 0;
    }
    unwatched += step->plan->cycles;
    void *data[3];
    for (size_t i = 0; i < 3; i++)
      data[i] = qk_at(buffers[step->places[i].buffer], step->places[i].offset);
    qkern_status status =
        qk_run_plan(step->plan, &(qk_run){&own, data[0], data[1], data[2], buffers[0]});
    if (status != QKERN_OK) return blame(step, status);
  }
  return QKERN_OK;
}

qkern_status qk_step_run(const qkern_context *context, const qk_step *step) {
  qk_operands operands = operands_of(step);
  return qk_run_once(context, planners[step->kind], &operands);
}

qkern_status qk_layer_create(const qkern_context *context, const qkern_conv_params *params,
                             qkern_conv **layer) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_layer_create(context, params, layer));
  return qk_conv_create_without_weights(context, params, layer);
}

void qk_layer_destroy(qkern_conv *layer) { qkern_conv_destroy(layer); }
