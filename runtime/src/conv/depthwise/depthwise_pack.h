/* The weights of a depthwise convolution, laid out like the cells that they multiply. */
#ifndef QK_DEPTHWISE_PACK_H
#define QK_DEPTHWISE_PACK_H

#include "conv/conv.h"
#include "conv/lattice.h"

/* This needs what conv.h brings. */
#include "conv/depthwise/layout_depthwise.h"

/* A strip is the channels of one kernel call: the kernel's nr. */
enum { QK_LEAST_STRIP = 16, QK_WIDEST_STRIP = 32 };

/* A staged line holds kr rows, and one starts every `pitch` rows. A window that starts on a line's
 * second row uses the same cells with a second copy of the weights, shifted down by one. */
typedef struct qk_depthwise_weights {
  qk_packed head;
  const qk_kernel *layout;
  const qk_kernel *sliding_kernel; /* NULL if none suits the layer */
  size_t channels;
  size_t strip, strips; /* the layout's nr, and how many cover the channels */
  qk_lattice down, across;
  size_t pitch, shifts;
  size_t lines; /* in one window */
  /* 2 if a weight less its zero point does not fit a cell. The cells are then multiplied twice: by
   * the weights as they are, and by the zero points negated. */
  size_t terms;
  size_t cell_size, filter_size;
  const char *filters; /* [strip][shift][term][line][kernel_width] cells */
  const char *sliding; /* [strip][QK_SLIDING_CELLS] cells, for the sliding kernel */
} qk_depthwise_weights;

/* With many filters for each input channel, or only one input channel, a GEMM's tile is full. */
static inline bool qk_suits_depthwise(const qkern_conv_params *p) {
  return p->out_channels / p->groups < (p->groups > 1 ? QK_WIDEST_STRIP : 2);
}

qkern_status qk_depthwise_pack(const qkern_conv *conv, qk_packed **result);

/* NULL unless a sliding kernel suits both the layer and this job's padding. */
const qk_kernel *qk_sliding_kernel(const qk_job *job, const qk_depthwise_weights *weights);

typedef struct qk_sliding_plan {
  qk_conv_plan base; /* its kernel is the sliding one */
  const qk_depthwise_weights *weights;
  qk_block shape;
  size_t table_at, padding_at, padding_size;
} qk_sliding_plan;

void qk_plan_sliding(const qkern_context *context, qk_conv_plan *base);

/* The last strip steps back to end with the channels, unless they are fewer than one strip. */
static inline size_t qk_strip_start(const qk_depthwise_weights *weights, size_t strip) {
  return qk_block_start(&weights->head, weights->channels, strip);
}

#endif
