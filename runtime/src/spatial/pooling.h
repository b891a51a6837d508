/* What the parts of pooling share: the windows along one axis, and the plan. */
#ifndef QK_POOLING_H
#define QK_POOLING_H

#include "core/plan.h"
#include "core/tensor.h"
#include "spatial/resize.h"

enum {
  QK_FEW_CHANNELS = 8,    /* under this, a kernel would take them one at a time */
  QK_POOLED_TOGETHER = 32 /* pixels, in a group of a window that is split */
};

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
  qk_role role, of_sums; /* the second rounds an average's sums, if they are known */
  bool exclude_padding;
  /* Sets an average's bias and scaling, for the window that args has. NULL for a maximum. */
  void (*scale)(const struct qk_pooling *job, double taps_with_padding, struct qk_pool_args *args);
  const qk_kernel *any_width, *whole_width, *transpose;
  const qk_kernel *splitter; /* pools the groups, if windows are split */
  qk_picker picker;          /* has a kernel if uneven windows are picked from all possible ones */
  size_t lanes, folded_outputs; /* the most that one fold takes; no lanes if nothing is folded */
  size_t images_per_task, rows_per_task;
} qk_pooling;

/* The two halves of planning an average, between which its `scale` and `of_sums` are set. */
qkern_status qk_start_average(const qk_operands *operands, const qkern_pool_params *windows,
                              qk_role role, qk_plan **plan);
qkern_status qk_finish_average(const qkern_context *context, qk_pooling *job, size_t most_taps);

/* Chooses the kernels and the tasks, once the windows are laid out. */
void qk_plan_pool_rows(const qkern_context *context, qk_pooling *job);
/* Before that, these two choose ways for some shapes. The role is of the kernel for groups. */
void qk_prefer_split(const qkern_context *context, qk_pooling *job, qk_role role);
qkern_status qk_prefer_picking(const qkern_context *context, qk_pooling *job);

/* Plans all of an average, if it suits. */
bool qk_prefer_planes(const qkern_context *context, qk_pooling *job);

/* Of the few that a kernel leaves in its lanes, as an unsigned code. Compilers vectorize it. */
static inline uint8_t qk_largest_code(const uint8_t *codes, size_t count, uint8_t flip) {
  uint8_t top = 0;
  for (size_t i = 0; i < count; i++) top = (uint8_t)(codes[i] ^ flip) > top ? codes[i] ^ flip : top;
  return top;
}

/* Does a kernel's work, for a job with a splitter. False if these windows are too narrow. */
bool qk_pool_split(const qk_pooling *job, struct qk_pool_args args);

/* Their params are a qkern_pool_params. A maximum writes its indices to `other`, if it has one. */
qk_planner qk_plan_max_pool, qk_plan_average_pool;
/* Its params are a qk_average_step. */
qk_planner qk_plan_average_tflite;

#endif
