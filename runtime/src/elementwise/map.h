/* Running an elementwise kernel over tensors: broadcasting, threads and short arrays. */
#ifndef QK_MAP_H
#define QK_MAP_H

#include "core/denormals.h"
#include "core/plan.h"
#include "core/tensor.h"

/* This needs what those bring. */
#include "elementwise/layout_elementwise.h"

enum { QK_MAP_RANK = 4, QK_MAP_INPUTS = 3, QK_MAP_LARGEST_BLOCK = 64, QK_MAP_LARGEST_ARGS = 192 };

/* A dense array. Each of its dimensions is that of the result, or 1 to repeat it. */
typedef struct qk_array {
  const void *constant; /* NULL: the first input is the run's x, and the second its other */
  size_t element_size;  /* 1 or 4 */
  size_t shape[QK_MAP_RANK];
} qk_array;

static inline qk_array qk_array_of(const qkern_tensor *t) {
  return (qk_array){NULL, qk_element_size(t->dtype), {t->batch, t->height, t->width, t->channels}};
}

typedef struct qk_map_job {
  const qk_kernel *kernel;
  /* Made by map_args in the generator. The size, y and the inputs are filled in for each call. */
  const void *args;
  size_t args_size;
  double cycles; /* for one element, roughly */
  qk_array y;
  size_t input_count;
  qk_array inputs[QK_MAP_INPUTS];
  void *owned;               /* NULL, or memory that the rest points to, for the plan to free */
  const qk_kernel *stand_in; /* for a float kernel that needs one: see core/denormals.h */
} qk_map_job;

/* The plan has its own copy of the job and of its args. */
qkern_status qk_plan_map(const qkern_context *context, const qk_map_job *job, qk_plan **plan);
/* The same, and quicker where an input repeats in short runs, for the price of one more kernel. */
qkern_status qk_plan_broadcast(const qkern_context *context, const qk_map_job *job, qk_plan **plan);

/* One call of the job's kernel, on this thread, for any number of elements. */
void qk_map_run(const qk_map_job *job, size_t size, void *y, const void *const *inputs);
/* The same with no job, for a kernel that makes codes of one input. `args` is complete. */
void qk_map_to_codes(const qk_kernel *kernel, const void *args, size_t args_size,
                     size_t x_element_size);

/* Rows of codes, which are replaced where they lie. */
typedef struct qk_rows_in_place {
  uint8_t *y;
  const uint8_t *other;
  size_t rows, size, y_stride, other_stride;
} qk_rows_in_place;

/* Runs the kernel of a plan from codes to codes on these rows, whatever shape it was made for. */
void qk_map_in_place(const qk_plan *plan, qk_rows_in_place rows);

/* Their params are the last argument of the public function. */
qk_planner qk_plan_lookup, qk_plan_clamp, qk_plan_add, qk_plan_mul;
/* Theirs are a qk_binary_step. */
qk_planner qk_plan_add_tflite, qk_plan_mul_tflite;

/* `code_of` gives the unsigned code of a bound, and `bounds` may be NULL. */
qk_elementwise qk_elementwise_of(const qk_operands *operands, const qkern_bounds *bounds,
                                 uint8_t (*code_of)(const qkern_tensor *y, float value));

static inline qkern_status qk_check_bounds(const qkern_bounds *bounds) {
  QK_REQUIRE(bounds, "bounds is NULL");
  QK_REQUIRE(bounds->min <= bounds->max, "the activation's range, %g to %g, is empty",
             (double)bounds->min, (double)bounds->max);
  return QKERN_OK;
}

#endif
