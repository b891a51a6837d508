/* How a strided, dilated filter falls apart into dense ones. */
#ifndef QK_LATTICE_H
#define QK_LATTICE_H

#include <stddef.h>

/* Along one axis, windows that are `apart` from each other lie on one lattice of places, a dilation
 * apart. On that lattice the filter is dense, and moves by `stride`. */
typedef struct qk_lattice {
  size_t apart, stride;
} qk_lattice;

static inline qk_lattice qk_lattice_of(size_t stride, size_t dilation) {
  size_t common = stride;
  for (size_t other = dilation, rest; other; common = other, other = rest) rest = common % other;
  return (qk_lattice){dilation / common, stride / common};
}

#endif
