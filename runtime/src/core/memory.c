/* All of the runtime's memory comes from here, so replacing this file replaces the allocator. */
#include <stdlib.h>

#include "core/common.h"

void *qk_allocate(size_t size) {
  unsigned char *block = size <= QK_MAX_SIZE ? malloc(size + QK_WIDEST_VECTOR) : NULL;
  if (!block) return NULL;
  size_t skip = QK_WIDEST_VECTOR - (uintptr_t)block % QK_WIDEST_VECTOR;
  block[skip - 1] = (unsigned char)skip;
  QK_OBSERVE(QK_ALLOCATES, block + skip, size);
  return block + skip;
}

void qk_release(void *memory) {
  unsigned char *aligned = memory;
  if (!aligned) return;
  QK_OBSERVE(QK_RELEASES, aligned, 0);
  free(aligned - aligned[-1]);
}
