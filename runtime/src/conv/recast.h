/* Some shapes waste most of a GEMM's tile, or of its time. Such a job runs as another layer, a
 * recast, that has the same sums: its filters are the layer's own, among weights of zero.
 *
 *   groups = 2                      pixels = 3, of a filter a b c
 *   | A 0 |  two narrow groups      | a b c 0 0 |  three pixels of one channel
 *   | 0 B |  make a wide one        | 0 a b c 0 |  lie in y as one pixel of three
 *                                   | 0 0 a b c |
 */
#ifndef QK_RECAST_H
#define QK_RECAST_H

#include "conv/conv.h"

typedef struct qk_taps {
  size_t first, count;
} qk_taps;

typedef struct qk_recast {
  size_t is_turned;     /* the rest is then about the job with its height and width swapped */
  qk_taps down, across; /* the part of the filter that it keeps; the rest meets only padding */
  size_t groups;        /* so many of the layer's groups make one of its own */
  size_t pixels;        /* and so many pixels of a row of y, if it has only one group */
} qk_recast;

/* Fills in all but is_turned. False if the job is best run as it is. */
bool qk_choose_recast(const qk_job *job, qk_recast *recast);
qkern_conv_params qk_recast_params(const qkern_conv *conv, const qk_recast *recast);

/* Makes *result a job for the recast, with as many of its pixels as lie wholly in y. Its conv is
 * NULL if the job is to run as it is. */
qkern_status qk_recast_job(const qk_job *job, qk_job *result);
qkern_status qk_plan_recast(const qkern_context *context, const qk_job *job, const qk_job *recast,
                            qk_plan **plan);
void qk_release_recasts(qkern_conv *conv);

#endif
