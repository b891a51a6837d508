/* A model that `qkern compile` wrote as constant data, and the functions behind its header. */
#ifndef QK_COMPILED_H
#define QK_COMPILED_H

#include "graph/executor.h"

typedef struct qk_layer_kind {
  qkern_status (*create)(const qkern_context *context, const void *params, void **layer);
  void (*destroy)(void *layer);
} qk_layer_kind;

/* Defines kind_of_##name, for the functions name##_create and name##_destroy. */
#define QK_DEFINE_LAYER_KIND(name, type)                                              \
  static qkern_status create_##name(const qkern_context *context, const void *params, \
                                    void **layer) {                                   \
    type *made = NULL;                                                                \
    qkern_status status = name##_create(context, params, &made);                      \
    *layer = made;                                                                    \
    return status;                                                                    \
  }                                                                                   \
  static void destroy_##name(void *layer) { name##_destroy(layer); }                  \
  static const qk_layer_kind kind_of_##name = {create_##name, destroy_##name}

typedef struct qk_compiled_layer {
  const qk_layer_kind *kind;
  const void *params;
} qk_compiled_layer;

/* A qkern_tensor and its qk_place, in half the room. */
typedef struct qk_compiled_tensor {
  uint32_t shape[4];
  qkern_dtype dtype;
  float scale;
  int32_t zero_point;
  uint32_t buffer, offset;
} qk_compiled_tensor;

/* A qk_step. */
typedef struct qk_compiled_step {
  char name[64];
  qk_planner *planner;
  const void *params;
  int32_t layer; /* -1, or its index. Then the params are a qk_layer_step, which lacks only that. */
  uint32_t tensor_count;
  const qk_compiled_tensor *tensors;
} qk_compiled_step;

/* An input or an output. */
typedef struct qk_compiled_end {
  size_t size, element_size; /* in bytes */
} qk_compiled_end;

/* A run's buffers are the scratch, the arena, and then the inputs, outputs and constants. */
enum { QK_SCRATCH_BUFFER, QK_ARENA_BUFFER, QK_FIRST_END_BUFFER };

typedef struct qk_compiled {
  /* Best first, then NULL. They are its folder's own, so folders can share a program. */
  const qkern_target *const *targets;
  const qk_compiled_layer *layers;
  const qk_compiled_step *steps;
  const qk_compiled_end *ends; /* the inputs, then the outputs */
  const void *const *constants;
  size_t layer_count, step_count, input_count, output_count, constant_count;
  size_t arena_size;
} qk_compiled;

/* What a header calls NAME_model. */
typedef struct qk_instance {
  const qk_compiled *compiled;
  qkern_context context;
  _Atomic uint32_t is_running;
  void **layers, **buffers;
  qk_program *program;
  void *memory; /* the arena, and then the scratch */
} qk_instance;

qkern_status qk_instance_create(const qkern_context *context, const qk_compiled *compiled,
                                qk_instance **instance);
qkern_status qk_instance_run(qk_instance *instance, const void *const inputs[],
                             void *const outputs[]);
void qk_instance_destroy(qk_instance *instance);

#endif
