/* A convolution as rows of a matrix: blocks of output pixels, and pointers to their inputs. */
#ifndef QK_CONV_ROWS_H
#define QK_CONV_ROWS_H

#include "conv/split.h"

/* Copies a window of one image, which may reach into the padding, with its codes xor `flip`. */
void qk_stage(const qk_job *job, const qk_run *run, size_t image, ptrdiff_t top, ptrdiff_t left,
              size_t rows, size_t columns, uint8_t flip, uint8_t *to);

/* A filter is `taps` runs of k adjacent input bytes. With few channels, a whole row of the filter
 * is one run, which saves both pointers and padding of the depth. */
typedef struct qk_runs {
  size_t taps, k;
  bool merged;
} qk_runs;

qk_runs qk_runs_of(const qkern_conv *conv);

/* Whether each output pixel reads just the input pixel in its own place. */
bool qk_is_pointwise(const qk_job *job);

/* How a job reads its input, and where in a worker's scratch it keeps what it needs for that. */
typedef struct qk_reader {
  const qk_job *job;
  qk_runs runs;
  qk_block shape;
  uint8_t flip;
  bool staged; /* through a copy: flipped, padded at the sides if merged, and with slack after */
  bool sparse; /* the copy is of the runs that one table points to, and not of a block's window */
  size_t padding_at, padding_size, window_at, tables_at, table_size;
} qk_reader;

/* Its blocks have up to about `pixels`, and it counts them into the split. `signed_input` is the
 * kernels' kind of code, and they read at least `least` bytes of a run: a shorter one is staged.
 * A pointwise job is flattened to one row of pixels. */
qk_reader qk_new_reader(qk_job *job, qk_split *split, size_t pixels, size_t unit, bool signed_input,
                        size_t least, size_t *scratch_size);

/* For a pointwise job, which needs no pointers: where a block's first pixel lies, once staged. */
const uint8_t *qk_open_pixels(const qk_reader *reader, const qk_run *run, size_t first,
                              size_t count, void *scratch);

/* Walks the pixels of one block. */
typedef struct qk_cursor {
  const qk_reader *reader;
  const qk_run *run;
  qk_block block;
  size_t image, row, column; /* the next pixel, within the block */
  const uint8_t *window, *padding;
  uint8_t *runs;        /* where a sparse reader copies to */
  ptrdiff_t top, left;  /* where the block's first pixel starts reading, within the window */
  size_t height, width; /* of the window */
  /* One table serves all pixels that lie in one row and read no padding. The second is for others.
   */
  const uint8_t **tables;
  size_t table_start, table_pixels; /* of the first; no pixels until it is written */
} qk_cursor;

qk_cursor qk_open_block(const qk_reader *reader, const qk_run *run, size_t n, void *scratch);

/* How many of the pixels to come lie at one stride in the output, and where the first does. */
size_t qk_pixels_in_line(const qk_cursor *cursor);
char *qk_cursor_output(const qk_cursor *cursor);

/* table[tap * stride + i] + offset is the input of pixel i. The last repeats up to `stride`. */
typedef struct qk_pointers {
  const uint8_t **table;
  size_t offset;
  /* So many times `count` pixels were taken. These two lead from one such tile to the next. */
  size_t tiles, offset_step, table_step;
} qk_pointers;

/* Moves past the next `count` pixels, and with `many` past all such tiles that one table serves.
 * It is good until the next call. `stride` is at most the reader's unit. */
qk_pointers qk_take_pointers(qk_cursor *cursor, size_t count, size_t stride, bool many);

/* In a small image most tiles meet an edge or the end of a row, and their pointers can take a tenth
 * of the layer's time. If its blocks are staged, they are the same in every run but for the
 * address of the scratch. So a plan can keep those of its whole tiles. */
typedef struct qk_kept_pointers {
  const uint8_t **tables;
  size_t tiles;
  size_t image, row, column; /* of the first pixel after them */
} qk_kept_pointers;

/* Makes those of each block. `unit` is the reader's. The owner frees them. */
qkern_status qk_keep_pointers(const qk_reader *reader, size_t blocks, size_t unit, qk_plan *owner,
                              const qk_kept_pointers **kept);
/* For a new cursor, in place of its first qk_take_pointers. */
qk_pointers qk_take_kept_pointers(qk_cursor *cursor, const qk_kept_pointers *kept,
                                  const void *scratch);

#endif
