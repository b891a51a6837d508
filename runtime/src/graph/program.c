/* Steps by their kinds, for Python. A compiled model names each step's planner instead, so it links
 * neither this table nor the operators that it lacks. */
#include "conv/conv.h"
#include "conv/matmul.h"
#include "floats/float_steps.h"
#include "floats/numbers.h"
#include "floats/quantize.h"
#include "graph/executor.h"
#include "spatial/move.h"
#include "spatial/pooling.h"
#include "spatial/resize.h"
#include "spatial/scores.h"

static qk_planner *const planners[] = {
    [QK_STEP_CONV] = qk_plan_conv,
    [QK_STEP_CONV_TRANSPOSE] = qk_plan_conv_transpose,
    [QK_STEP_DYNAMIC] = qk_plan_dynamic,
    [QK_STEP_MATMUL] = qk_plan_matmul,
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
    [QK_STEP_ARITHMETIC] = qk_plan_arithmetic,
    [QK_STEP_GELU] = qk_plan_gelu,
    [QK_STEP_SIGMOID] = qk_plan_sigmoid,
    [QK_STEP_SOFTMAX_FLOATS] = qk_plan_softmax_floats,
    [QK_STEP_LAYER_NORM] = qk_plan_layer_norm,
    [QK_STEP_MULTIPLY_MATRICES] = qk_plan_multiply_matrices,
    [QK_STEP_ATTENTION] = qk_plan_attention,
    [QK_STEP_CHOOSE_QUANTIZATION] = qk_plan_choose_quantization,
    [QK_STEP_QUANTIZE_BY] = qk_plan_quantize_by,
    [QK_STEP_DYNAMIC_CODES] = qk_plan_dynamic_codes,
    [QK_STEP_SOFTMAX] = qk_plan_softmax,
    [QK_STEP_ARG_MAX] = qk_plan_arg_max,
    [QK_STEP_CALCULATE] = qk_plan_calculate,
};

qkern_status qk_program_add(const qkern_context *context, qk_program *program, const qk_step *step,
                            const qk_place *places, const char *name) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_program_add(context, program, step, places, name));
  return qk_program_plan(context, program, planners[step->kind], step, places, name);
}

qkern_status qk_program_describe(const qk_program *program, size_t first, size_t end,
                                 qk_step_info *info) {
  *info = (qk_step_info){0, 0, "", ""};
  for (size_t i = first; i < end; i++) {
    const qk_plan *plan = program->steps[i].plan;
    if (!plan) continue;
    info->scratch_size = qk_max(info->scratch_size, plan->scratch_size);
    info->cycles += (float)plan->cycles;
    if (i > first) continue;
    if (plan->algorithm) snprintf(info->algorithm, sizeof info->algorithm, "%s", plan->algorithm);
    if (plan->kernel) snprintf(info->kernel, sizeof info->kernel, "%s", plan->kernel->name);
  }
  return QKERN_OK;
}

qkern_status qk_step_run(const qkern_context *context, const qk_step *step) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_step_run(context, step));
  qk_operands operands = qk_operands_of(step);
  const qkern_tensor *t = step->tensors;
  qk_plan *plan = NULL;
  qkern_status status = planners[step->kind](context, &operands, &plan);
  qk_run run = {context, t[0].data, t[1].data, t[2].data, NULL, {t[3].data, t[4].data}};
  return qk_use_up(plan, &run, status);
}

qkern_status qk_program_run_whole(const qk_whole_run *run) {
  return qk_program_run(run->context, run->program, run->buffers, 0, run->program->count, NULL);
}
