/* Keeps the caller's rounding mode, flush-to-zero and float traps from reaching our results. */
#ifndef QK_FLOAT_MODE_H
#define QK_FLOAT_MODE_H

#include <float.h>

#include "core/common.h"

/* Every float operation must round to its own type. 16 and 32 widen only smaller types. */
#if FLT_EVAL_METHOD == 1
#error "qkern needs floats without excess precision: compile with -std=gnu11, not -std=c11"
#elif FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32
#error "qkern needs floats without excess precision: on x86, compile with -msse2 -mfpmath=sse"
#endif
#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || __FINITE_MATH_ONLY__
#error "qkern needs IEEE 754 arithmetic: compile with -fno-fast-math"
#endif

/* How this thread's mode differs from the default, which is 0. */
uint32_t qk_float_mode(void);
qkern_status qk_set_float_mode(uint32_t mode);
/* Sets the mode, and passes the status on. */
qkern_status qk_return_to_mode(uint32_t mode, qkern_status status);

/* The first line of each public function that looks at a float, given a call of that same function.
 * In any other mode, it makes the call in the default one and returns the result. */
#define QK_IN_DEFAULT_FLOAT_MODE(same_call)            \
  do {                                                 \
    uint32_t callers_mode = qk_float_mode();           \
    if (!callers_mode) break;                          \
    QK_TRY(qk_set_float_mode(0));                      \
    return qk_return_to_mode(callers_mode, same_call); \
  } while (0)

#endif
