/* Products of two tensors of codes, in batches. */
#ifndef QK_MATMUL_H
#define QK_MATMUL_H

#include "core/plan.h"

/* Its params are a qk_matmul_step. */
qk_planner qk_plan_matmul;

#endif
