/* Cutting a result into the blocks that tasks take. */
#ifndef QK_TILING_H
#define QK_TILING_H

#include "core/common.h"

/* A box of output pixels: whole images, whole rows of one image, or a part of one row. */
typedef struct qk_block {
  size_t image, row, column;
  size_t images, rows, columns;
} qk_block;

/* Cuts the output into equal boxes of about `pixels`. Parts of a row are multiples of `unit`. */
qk_block qk_block_shape(const qkern_tensor *y, size_t pixels, size_t unit);
size_t qk_block_count(const qkern_tensor *y, qk_block shape);
qk_block qk_nth_block(const qkern_tensor *y, qk_block shape, size_t n);

#endif
