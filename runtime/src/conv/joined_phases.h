/* A transposed convolution with few output channels, whose phases would each waste most of a tile.
 * They become the channels of one convolution, and its pixels are then spread over y.
 *
 *   one pixel of it:  | a b | c d |      in y, with a stride of 2:  | a b |
 *                                                                   | c d |
 */
#ifndef QK_JOINED_PHASES_H
#define QK_JOINED_PHASES_H

#include "conv/conv.h"

/* `whole` has the transposed layer's parameters and weights. */
bool qk_joining_pays(const qkern_conv *whole);
qkern_status qk_join_phases(const qkern_conv *whole, qkern_conv **joined);

typedef struct qk_joined_job {
  qk_job job; /* of some images at a time, into scratch memory */
  qkern_tensor y;
  size_t stride_height, stride_width;
  size_t top, left; /* where y starts, within the first pixel of the job */
} qk_joined_job;

qk_joined_job qk_joined_job_of(const qkern_conv *joined, size_t stride_height, size_t stride_width,
                               const qk_layer_step *step, const qkern_tensor *x,
                               const qkern_tensor *y);
qkern_status qk_plan_joined(const qkern_context *context, const qk_joined_job *job, qk_plan **plan);

#endif
