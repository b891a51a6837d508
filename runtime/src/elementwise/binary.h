/* What the sums and products of both roundings share. */
#ifndef QK_BINARY_H
#define QK_BINARY_H

#include "elementwise/map.h"

/* `bounds` may be NULL. */
qkern_status qk_check_binary(const qk_operands *operands, const qkern_bounds *bounds);

/* `cycles` is for one element, roughly. */
qkern_status qk_plan_binary(const qkern_context *context, const qk_kernel *kernel, const void *args,
                            size_t args_size, double cycles, const qk_operands *operands,
                            qk_plan **plan);

/* Asks for the quick loop, which gives the unsigned code (a * m[0] + b * m[1] + bias) >> shift.
 * False if it would not be exact. No multiplier is negative, and rounded to multiples of 65536
 * they add up to at most 2^23, as any two do whose sum is below QK_QUICK_MULTIPLIERS. */
enum { QK_QUICK_MULTIPLIERS = 127 << 16 };
bool qk_set_quick_add(struct qk_add_args *args, const int32_t m[2], int64_t bias);

#endif
