/* The weights of a depthwise convolution, laid out like the cells that they multiply. */
#ifndef QK_DEPTHWISE_PACK_H
#define QK_DEPTHWISE_PACK_H

#include "conv.h"
#include "lattice.h"

enum { QK_STRIP = 16 }; /* the channels of one kernel call */

/* One strip of a sliding kernel's weights: five cells, each of two taps. */
typedef struct qk_sliding_filter {
  int16_t cells[5][QK_STRIP][2];
} qk_sliding_filter;

/* A staged line holds kr rows, and one starts every `pitch` rows. A window that starts on a line's
 * second row uses the same cells with a second copy of the weights, shifted down by one. */
typedef struct qk_depthwise_weights {
  qk_packed head;
  const qk_kernel *layout;
  qk_lattice down, across;
  size_t pitch, shifts;
  size_t lines; /* in one window */
  size_t cell_size, filter_size;
  const char *filters;              /* [strip][shift][line][kernel_width] cells */
  const qk_sliding_filter *sliding; /* [strip], or NULL if no sliding kernel suits the layer */
} qk_depthwise_weights;

const qk_kernel *qk_sliding_layout(const qkern_conv *conv);
qkern_status qk_depthwise_pack(const qkern_conv *conv, qk_packed **result);

/* The part of a channel block that the kernels read, in their order of channels. */
typedef struct qk_strip_channels {
  _Alignas(QK_WIDEST_VECTOR) uint32_t arrays[QK_CHANNEL_OFFSET + 1][QK_STRIP];
} qk_strip_channels;

void qk_load_strip_channels(qk_strip_channels *strip, const qk_depthwise_weights *weights,
                            const qk_plan *plan, size_t first);

/* NULL unless a sliding kernel suits both the layer and this job's padding. */
const qk_kernel *qk_sliding_kernel(const qk_job *job);
qkern_status qk_run_sliding(const qk_job *job, const qk_kernel *kernel,
                            const qk_depthwise_weights *weights, const qk_plan *plan);

/* The last strip steps back to end with the channels, unless they are fewer than one strip. */
static inline size_t qk_strip_start(size_t channels, size_t strip) {
  return qk_min(strip * QK_STRIP, qk_max(channels, QK_STRIP) - QK_STRIP);
}

/* Where the kernel keeps a strip's nth channel. */
static inline size_t qk_strip_lane(const qk_kernel *layout, size_t n) {
  return layout->traits & QK_SWAPS_QUARTERS ? (n & 3) | (n & 4) << 1 | (n & 8) >> 1 : n;
}

#endif
