/* Numbers of every type, for what a model leaves unquantized. They are widened to 64 bits a chunk
 * at a time, so each function is written once for integers and once for floats. */
#ifndef QK_NUMBERS_H
#define QK_NUMBERS_H

#include "core/plan.h"
#include "core/steps.h"

enum { QK_CHUNK = 256 };

/* Which member holds a chunk depends on the type that it was loaded from. */
typedef union qk_chunk {
  uint64_t whole[QK_CHUNK];
  int64_t integer[QK_CHUNK];
  double real[QK_CHUNK];
} qk_chunk;

static inline bool qk_is_real_type(int32_t type) { return type >= QK_TYPE_FLOAT16; }
static inline bool qk_is_unsigned_type(int32_t type) { return type <= QK_TYPE_UINT64; }
size_t qk_type_size(int32_t type);

void qk_load_chunk(qk_chunk *chunk, size_t count, int32_t type, const char *from, ptrdiff_t stride);
/* Rounds once. A float saturates to an integer, with NaN as 0, and an integer wraps. Every NaN is
 * stored as the same one, since CPUs differ in which they make. It may change the chunk. */
void qk_store_chunk(qk_chunk *chunk, size_t count, int32_t loaded_type, int32_t type, char *to,
                    ptrdiff_t stride);

/* Its params are a qk_calculate_step. */
qk_planner qk_plan_calculate;

#endif
