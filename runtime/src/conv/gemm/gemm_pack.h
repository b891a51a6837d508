/* Weights in the order that the GEMM kernels read them. */
#ifndef QK_GEMM_PACK_H
#define QK_GEMM_PACK_H

#include "conv/conv_rows.h"

typedef struct qk_gemm_weights {
  qk_packed head;
  const qk_kernel *kernel; /* any kernel with its nr, kr and traits can read them */
  size_t block_size;       /* bytes for nr channels */
  const int8_t *blocks;    /* [groups][channels / nr][taps][k / kr][nr][kr] */
} qk_gemm_weights;

qkern_status qk_gemm_pack(const qkern_conv *conv, qk_packed **packed);

#endif
