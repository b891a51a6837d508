/* ARMv7's NEON takes denormal floats for zero, where every other CPU keeps them. It sets a flag
 * whenever it does, so a call that met one is made again, with the kernel in plain C. */
#ifndef QK_DENORMALS_H
#define QK_DENORMALS_H

#include "core/dispatch.h"

/* The kernel that takes the same arguments and keeps denormals, or NULL if this one does. */
const qk_kernel *qk_stand_in_for(const qkern_target *target, const qk_kernel *kernel);

/* The results must lie apart from the inputs, since those may be read twice. */
void qk_call_exactly(const qk_kernel *kernel, const qk_kernel *stand_in, const void *args);

typedef struct qk_float_kernel {
  const qk_kernel *kernel, *stand_in;
} qk_float_kernel;

static inline qk_float_kernel qk_best_float_kernel(const qkern_context *context, qk_role role) {
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), role);
  return (qk_float_kernel){kernel, qk_stand_in_for(qk_target(context), kernel)};
}

static inline void qk_call_floats(const qk_float_kernel *k, const void *args) {
  qk_call_exactly(k->kernel, k->stand_in, args);
}

#endif
