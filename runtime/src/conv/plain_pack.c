/* A layer's own copy of its weights, from which each algorithm packs. */
#include "conv/conv.h"

qk_magnitudes qk_load_filter(qkern_conv *conv, size_t c, const uint8_t *restrict weights,
                             uint8_t flip) {
  int8_t *restrict copy = conv->weights + c * conv->depth;
  for (size_t i = 0, depth = conv->depth; i < depth; i++) copy[i] = (int8_t)(weights[i] ^ flip);
  qk_filter filter = {copy, 1, conv->depth, conv->channels[c].zero_point};
  return qk_magnitudes_of(&filter);
}
