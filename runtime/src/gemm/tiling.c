#include "gemm/tiling.h"

qk_block qk_block_shape(const qkern_tensor *y, size_t pixels, size_t unit) {
  qk_block shape = {.images = 1, .rows = 1, .columns = y->width};
  if (pixels < y->width) {
    shape.columns = qk_min(y->width, qk_round_up(qk_even_part(y->width, pixels), unit));
    return shape;
  }
  shape.rows = qk_even_part(y->height, pixels / y->width);
  if (shape.rows == y->height) shape.images = qk_even_part(y->batch, pixels / y->width / y->height);
  return shape;
}

size_t qk_block_count(const qkern_tensor *y, qk_block shape) {
  return qk_divide_up(y->batch, shape.images) * qk_divide_up(y->height, shape.rows) *
         qk_divide_up(y->width, shape.columns);
}

qk_block qk_nth_block(const qkern_tensor *y, qk_block shape, size_t n) {
  qk_block block = {0};
  if (n) {
    block.column = qk_take_digit(&n, qk_divide_up(y->width, shape.columns)) * shape.columns;
    block.row = qk_take_digit(&n, qk_divide_up(y->height, shape.rows)) * shape.rows;
    block.image = n * shape.images;
  }
  block.images = qk_min(shape.images, y->batch - block.image);
  block.rows = qk_min(shape.rows, y->height - block.row);
  block.columns = qk_min(shape.columns, y->width - block.column);
  return block;
}
