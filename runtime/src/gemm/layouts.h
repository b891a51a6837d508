/* The one packer of each layout that kernels read, with the proofs that it needs. `qkern generate
 * --kernel` copies the text of these headers into qkern_pack.c, so they include nothing themselves,
 * and use nothing else of the runtime's. */
#ifndef QK_LAYOUTS_H
#define QK_LAYOUTS_H

#include "core/dispatch.h"
#include "gemm/layout_channels.h"
#include "gemm/layout_gemm.h"
#include "core/layout_output.h"

static inline qk_layout qk_layout_of(const qk_kernel *kernel) {
  return (qk_layout){kernel->mr, kernel->nr, kernel->kr, kernel->traits};
}

#endif
