/* Moving bytes in a short pattern that repeats, such as many tiny images that are each padded. A
 * call or even a loop for each run of bytes would cost far more than the bytes do. */
#ifndef QK_PATTERN_H
#define QK_PATTERN_H

#include "core/plan.h"

enum { QK_LONGEST_PATTERN = 2048 }; /* bytes of y */

#define QK_FILLED PTRDIFF_MIN /* the source of an element of y that has none */

/* A loop, in which each turn writes the next `elements` of y. */
typedef struct qk_repeats {
  size_t turns, elements, unit; /* an element is `unit` bytes */
  ptrdiff_t x_step;             /* from one turn to the next */
  /* Where in x an element of the first turn comes from. All between two sources may be read. */
  ptrdiff_t (*source_of)(const void *subject, size_t element);
  const void *subject;
  uint8_t fill;
  bool keeps;           /* elements with no source stay as they are, and are not filled */
  const qk_axis *outer; /* more loops, around this one */
  size_t rank;
  qk_role rival; /* the kernel that would do the work otherwise, if any, */
  double cycles; /* and how long that would take in all */
} qk_repeats;

/* If the target can shuffle and that is quicker, frees *plan and puts one for the loops there. */
qkern_status qk_prefer_pattern(const qkern_context *context, const qk_repeats *repeats,
                               qk_plan **plan);

/* Runs some turns of such a plan on this thread. False if it is NULL, or they are too few. */
bool qk_run_pattern(const qk_plan *plan, const void *x, void *y, size_t turns);

#endif
