/* The panel GEMM's weights, as streams for its kernels to broadcast. See docs/algorithms.md. */
#ifndef QK_PANEL_H
#define QK_PANEL_H

#include "conv/conv_rows.h"

/* This needs what conv_rows.h brings. */
#include "conv/panel/layout_panel.h"

enum {
  QK_PANEL_PIXELS = 16,
  QK_PANEL_LEAST = 16, /* channels that a kernel writes at once */
  QK_PANEL_CHUNK = 64, /* channels in one call; the last chunk also takes a rest under LEAST */
};

/* The weights of one kernel call: a chunk of channels, and a slice of the depth that fits L1. */
typedef struct qk_panel_part {
  const void *stream;
  size_t repairs;
} qk_panel_part;

typedef struct qk_panel_weights {
  qk_packed head;
  bool wide;                  /* 16-bit operands, and two lines for each quad of the depth */
  size_t lines, slice_lines;  /* of a panel, and of each slice but the last */
  size_t chunks, slices;      /* chunks in a group */
  size_t size;                /* bytes of all streams */
  const qk_panel_part *parts; /* [groups][chunks][slices] */
} qk_panel_weights;

static inline size_t qk_panel_chunk_size(const qkern_conv *conv, const qk_panel_weights *weights,
                                         size_t chunk) {
  return chunk + 1 < weights->chunks ? QK_PANEL_CHUNK
                                     : conv->group_outputs - chunk * QK_PANEL_CHUNK;
}

qkern_status qk_panel_pack_bytes(const qkern_conv *conv, qk_packed **packed);
qkern_status qk_panel_pack_words(const qkern_conv *conv, qk_packed **packed);

#endif
