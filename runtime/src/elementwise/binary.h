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

#endif
