/* What a model needs on any target, found by planning it on this CPU. Planning runs no kernel, so a
 * description of the target's table is enough. Only a library that is built for Python has this. */
#ifndef QK_SURVEY_H
#define QK_SURVEY_H

#include <stdbool.h>

#include "graph/program.h"

/* A qk_kernel with no code. Its role is spelled as in C, such as "QK_GEMM". */
typedef struct qk_described_kernel {
  char name[48], algorithm[16], role[48];
  uint16_t mr, nr, kr;
  uint32_t traits;
} qk_described_kernel;

typedef struct qk_described_target_params {
  double winograd_rate, direct_rate;
  uint64_t kernel_count; /* as wide as a double, so that no 32-bit ABI pads the struct */
  const qk_described_kernel *kernels;
  const qkern_target *base; /* a described one too, which must outlive this */
  char algorithms[16][16];  /* best first; the rest are empty */
} qk_described_target_params;

/* Steps can be planned for it, and must never be run. */
QK_PRIVATE_API qkern_status qk_described_target_create(const qkern_context *context,
                                                       const qk_described_target_params *params,
                                                       qkern_target **target);
QK_PRIVATE_API void qk_described_target_destroy(qkern_target *target);

typedef struct qk_survey {
  size_t bytes; /* allocated, and not yet released */
  size_t name_count;
  const char *names[1024]; /* of the kernels that were found and the algorithms that were chosen */
  bool is_kept[1024];      /* whether that memory points to the kernel, so that a run may call it */
} qk_survey;

/* Records what this thread does from now on, in a zeroed survey. */
QK_PRIVATE_API qkern_status qk_survey_start(qk_survey *survey);
QK_PRIVATE_API qkern_status qk_survey_stop(void);

#endif
