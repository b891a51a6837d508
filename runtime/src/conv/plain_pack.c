/* The loops over a layer's plain weights, from which each algorithm packs. */
#include "conv/conv.h"

void qk_copy_weights(int8_t *restrict to, const uint8_t *restrict from, size_t count,
                     uint8_t flip) {
  for (size_t i = 0; i < count; i++) to[i] = (int8_t)(from[i] ^ flip);
}

qk_magnitudes qk_weigh_filter(const qkern_conv *conv, size_t c) {
  qk_filter filter = qk_filter_of(conv, c, conv->depth);
  return qk_magnitudes_of(&filter);
}
