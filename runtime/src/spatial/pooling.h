/* What the parts of pooling share: the windows along one axis, and the plan. */
#ifndef QK_POOLING_H
#define QK_POOLING_H

#include "core/plan.h"
#include "core/tensor.h"

typedef struct qk_pool_axis {
  size_t inputs, outputs;
  size_t kernel, stride, dilation, before, after;
  bool uneven;                     /* adaptive windows of several sizes; kernel is the largest */
  size_t first_whole, after_whole; /* the outputs whose windows lie wholly in the image */
} qk_pool_axis;

/* The taps of a window that lie in the image, and how many lie in the image or its padding. */
typedef struct qk_window {
  size_t first, taps, padded_taps;
} qk_window;

qk_window qk_window_at(const qk_pool_axis *axis, size_t output);

typedef struct qk_pooling {
  qk_plan head;
  _Alignas(QK_WIDEST_VECTOR) struct qk_output output;
  qkern_tensor x, y;
  qk_pool_axis down, across;
  qk_role role;
  bool exclude_padding;
  /* Sets an average's bias and scaling, for the window that args has. NULL for a maximum. */
  void (*scale)(const struct qk_pooling *job, double taps_with_padding, struct qk_pool_args *args);
  const qk_kernel *any_width, *whole_width, *transpose;
  size_t lanes, folded_outputs; /* the most that one fold takes; no lanes if nothing is folded */
  size_t images_per_task, rows_per_task;
} qk_pooling;

/* The two halves of planning an average, between which its `scale` is set. */
qkern_status qk_start_average(const qk_operands *operands, const qkern_pool_params *windows,
                              qk_role role, qk_plan **plan);
qkern_status qk_finish_average(const qkern_context *context, qk_pooling *job, size_t most_taps);

/* Chooses the kernels and the tasks, once the windows are laid out. */
void qk_plan_pool_rows(const qkern_context *context, qk_pooling *job);

/* Their params are a qkern_pool_params. A maximum writes its indices to `other`, if it has one. */
qk_planner qk_plan_max_pool, qk_plan_average_pool;
/* Its params are a qk_average_step. */
qk_planner qk_plan_average_tflite;

#endif
