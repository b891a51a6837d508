/* A program: the planned steps of a whole model, run in one call. Python reads this header and
 * core/steps.h. None of it is public, so a library leaves it out unless it is built for Python. */
#ifndef QK_PROGRAM_H
#define QK_PROGRAM_H

#include "core/steps.h"

#ifdef QKERN_FOR_PYTHON
#define QK_PRIVATE_API QKERN_API
#else
#define QK_PRIVATE_API
#endif

/* The planner of QK_STEP_KIND is qk_plan_kind, which is how `qkern compile` finds it. */
enum {
  QK_STEP_CONV,
  QK_STEP_CONV_TRANSPOSE,
  QK_STEP_DYNAMIC,
  QK_STEP_MATMUL,
  QK_STEP_QUANTIZE,
  QK_STEP_QUANTIZE_DIVIDING,
  QK_STEP_QUANTIZE_AWAY,
  QK_STEP_DEQUANTIZE,
  QK_STEP_LOOKUP,
  QK_STEP_CLAMP,
  QK_STEP_ADD,
  QK_STEP_MUL,
  QK_STEP_ADD_TFLITE,
  QK_STEP_MUL_TFLITE,
  QK_STEP_AVERAGE_TFLITE,
  QK_STEP_MAX_POOL,
  QK_STEP_AVERAGE_POOL,
  QK_STEP_PAD,
  QK_STEP_COPY,
  QK_STEP_GATHER,
  QK_STEP_NEAREST,
  QK_STEP_BILINEAR,
  QK_STEP_ARITHMETIC,
  QK_STEP_GELU,
  QK_STEP_SIGMOID,
  QK_STEP_SOFTMAX_FLOATS,
  QK_STEP_LAYER_NORM,
  QK_STEP_MULTIPLY_MATRICES,
  QK_STEP_ATTENTION,
  QK_STEP_CHOOSE_QUANTIZATION,
  QK_STEP_QUANTIZE_BY,
  QK_STEP_DYNAMIC_CODES,
  QK_STEP_SOFTMAX,
  QK_STEP_ARG_MAX,
  QK_STEP_CALCULATE
};

/* The data of a tensor lies this far into one of the buffers that a run is given. */
typedef struct qk_place {
  size_t buffer, offset;
} qk_place;

enum { QK_MOST_OPERANDS = 3 + QK_MORE_OPERANDS, QK_LONGEST_NAME = 90 };

/* Nothing that it points to is read after planning, except a layer. */
typedef struct qk_step {
  /* y, x, other and any more. Where the params have the sizes, these are not read. */
  qkern_tensor tensors[QK_MOST_OPERANDS];
  size_t tensor_count;
  const void *params;
  int32_t kind;
} qk_step;

/* Of one step, or of several. */
typedef struct qk_step_info {
  size_t scratch_size;            /* the most that one needs */
  float cycles;                   /* in all */
  char algorithm[32], kernel[64]; /* of the first; each may be empty */
} qk_step_info;

typedef struct qk_program qk_program;

/* `steps` points to how many there will be. */
QK_PRIVATE_API qkern_status qk_program_create(const qkern_context *context, const size_t *steps,
                                              qk_program **program);
QK_PRIVATE_API void qk_program_destroy(qk_program *program);
/* Plans the next step. Each of its tensors has a place, and the name starts the message if a run
 * fails. */
QK_PRIVATE_API qkern_status qk_program_add(const qkern_context *context, qk_program *program,
                                           const qk_step *step, const qk_place *places,
                                           const char *name);
/* The steps from `first` to before `end`. */
QK_PRIVATE_API qkern_status qk_program_describe(const qk_program *program, size_t first, size_t end,
                                                qk_step_info *info);

/* Called between steps, about every QK_CYCLES_BETWEEN_WATCHES. Nonzero ends the run. */
typedef int32_t (*qk_watch)(void);
enum { QK_CYCLES_BETWEEN_WATCHES = 100000000 };

/* Runs the steps from `first` to before `end`, and allocates nothing. buffers[0] is their scratch,
 * aligned to 64 bytes. Threads may share a program, if each brings its own buffers to write to. */
QK_PRIVATE_API qkern_status qk_program_run(const qkern_context *context, const qk_program *program,
                                           void *const *buffers, size_t first, size_t end,
                                           qk_watch watch);

typedef struct qk_whole_run {
  const qkern_context *context;
  const qk_program *program;
  void *const *buffers;
} qk_whole_run;

/* Every step, unwatched. Python takes longer to pass an argument than a small layer takes to run.
 */
QK_PRIVATE_API qkern_status qk_program_run_whole(const qk_whole_run *run);

/* Plans a step and runs it at once, for folding constants. */
QK_PRIVATE_API qkern_status qk_step_run(const qkern_context *context, const qk_step *step);

/* A qkern_conv with int8 weights that it does not keep, since each qk_layer_step brings them. */
QK_PRIVATE_API qkern_status qk_layer_create(const qkern_context *context,
                                            const qkern_conv_params *params, qkern_conv **layer);
QK_PRIVATE_API void qk_layer_destroy(qkern_conv *layer);

#endif
