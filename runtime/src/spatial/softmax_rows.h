#ifndef QK_SOFTMAX_ROWS_H
#define QK_SOFTMAX_ROWS_H

#include "core/plan.h"

enum { QK_SHORTEST_TABLED_ROW = 512 }; /* a shorter one does not pay for its table */

/* For rows of adjacent codes. `powers` has one for each distance from a row's largest code. */
qkern_status qk_plan_softmax_rows(const qkern_context *context, qk_along shape, uint8_t flip,
                                  const uint32_t *powers, qk_plan **plan);

#endif
