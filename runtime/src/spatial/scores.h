/* Softmax and arg max, along one axis. Their kernels take a matrix, with that axis down each of its
 * columns, and the functions here cut a tensor into such matrices. */
#ifndef QK_SCORES_H
#define QK_SCORES_H

#include "core/plan.h"
#include "core/steps.h"

/* Their params are a qk_softmax_step and a qk_arg_max_step. */
qk_planner qk_plan_softmax, qk_plan_arg_max;

enum { QK_MOST_LINES = 256 }; /* so that a line's number fits a byte, and a matrix the cache */

typedef enum {
  QK_AS_STORED,  /* the inner axis fills a vector, so the kernel reads x where it lies */
  QK_TRANSPOSED, /* there are many short rows, and each becomes a column */
  QK_JOINED      /* all of a matrix holds one row, followed by the smallest code */
} qk_arrangement;

typedef struct qk_scores_plan {
  qk_plan head;
  qk_along shape;
  qk_arrangement arrangement;
  const qk_kernel *mover; /* into scratch, and out of it */
  size_t lines, width;    /* of a matrix; the last of a run has up to twice that width */
  size_t run_length, run_tasks;
  size_t matrix_size; /* the bytes that one may take in scratch, which keep the alignment */
  uint8_t flip;
} qk_scores_plan;

/* Chooses an arrangement for the kernel in the plan's head, and returns the number of tasks. */
size_t qk_arrange_scores(const qkern_context *context, qk_scores_plan *plan, double cycles_each);

typedef struct qk_scores {
  const uint8_t *x;
  size_t columns, stride;
  size_t first;  /* the number of its first column, as if the tensor lacked the axis */
  size_t offset; /* of its first code in the tensor */
} qk_scores;

/* The matrix of one task, in x or at the start of the scratch. */
qk_scores qk_load_scores(const qk_scores_plan *plan, const uint8_t *x, size_t task, void *scratch);
/* Puts results that are laid out like a matrix in scratch in their places in y. */
void qk_store_scores(const qk_scores_plan *plan, const qk_scores *matrix, const uint8_t *results,
                     uint8_t *y);

#endif
