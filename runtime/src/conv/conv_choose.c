/* Chooses the algorithm for a convolution, and packs the weights for it once. */
#include <stdio.h>

#include "conv/recast.h"

static qk_packed declined; /* marks a slot whose algorithm failed its proof */

const qk_algorithm *qk_nth_algorithm(const qkern_target *target, size_t n) {
  if (target->algorithms) return target->algorithms[n];
  for (const qk_algorithm_row *row = qk_algorithms; row->target; row++)
    if (row->target == target && n-- == 0) return row->algorithm;
  return NULL;
}

static bool wanted(const qk_algorithm *algorithm, const qk_job *job) {
  if (algorithm->suits && job->is_last_resort) return false;
  return algorithm->fits(job) && qk_is_algorithm_wanted(algorithm->name, algorithm->pays(job));
}

/* Threads that race here each pack, and all but one throw their work away: no lock, so a fork
 * can never inherit one that is held. */
static qkern_status pack_once(const qk_job *job, size_t index, qk_packed **packed) {
  const qkern_conv *conv = job->conv;
  if ((*packed = atomic_load(&conv->packed[index]))) return QKERN_OK;
  qk_packed *made = NULL;
  qkern_conv with_weights = *conv;
  with_weights.weights = job->weights;
  QK_TRY(qk_nth_algorithm(conv->target, index)->pack(&with_weights, &made));
  if (atomic_compare_exchange_strong(&conv->packed[index], packed, made ? made : &declined))
    *packed = made ? made : &declined;
  else
    qk_release(made);
  return QKERN_OK;
}

/* The first that can run the job, pays for it and proves the weights safe. The last takes any. */
static qkern_status choose(const qk_job *job, const qk_algorithm **chosen, qk_packed **packed) {
  const qkern_target *target = job->conv->target;
  for (size_t i = 0;; i++) {
    *chosen = qk_nth_algorithm(target, i);
    if (qk_nth_algorithm(target, i + 1) && !wanted(*chosen, job)) continue;
    QK_TRY(pack_once(job, i, packed));
    if (*packed != &declined) return QKERN_OK;
  }
}

static qkern_status run_what_suits(const void *plan, const qk_run *run) {
  const qk_conv_plan *p = plan;
  if (!p->suits(p, run)) return qk_run_plan(p->otherwise, run);
  qk_run_tasks(&p->head, p->head.task, run);
  return QKERN_OK;
}

qkern_status qk_plan_job(const qkern_context *context, const qk_job *job, qk_plan **plan) {
  if (qk_elements(&job->y) == 0) return QKERN_OK;
  qk_job recast;
  QK_TRY(qk_recast_job(job, &recast));
  if (recast.conv) return qk_plan_recast(context, job, &recast, plan);
  const qk_algorithm *algorithm;
  qk_packed *packed;
  QK_TRY(choose(job, &algorithm, &packed));
  qk_conv_plan *p = qk_new_plan(algorithm->plan_size, plan);
  if (!p) return qk_no_memory();
  p->head.algorithm = algorithm->name;
  QK_OBSERVE(QK_USES, algorithm->name, 0);
  p->job = *job;
  p->job.flip = qk_best_kernel(job->conv->target, QK_FLIP);
  p->packed = packed;
  QK_TRY(qk_take_epilogue(p, packed, algorithm->writer(job, packed)));
  if (p->epilogue->finish_in_c) return qk_plan_finish_in_c(context, p);
  QK_TRY(algorithm->plan(context, p));
  bool is_pinned = qk_is_algorithm_wanted(algorithm->name, false);
  if (!algorithm->suits || is_pinned) return QKERN_OK;
  qk_job other = *job;
  other.is_last_resort = true;
  p->suits = algorithm->suits, p->head.run = run_what_suits;
  return qk_adopt_alternative(*plan, &p->otherwise, qk_plan_job(context, &other, &p->otherwise));
}

qkern_status qk_conv_describe(const qk_job *job, qkern_conv_info *info) {
  QK_TRY(qk_require_all_kernels());
  qk_job recast;
  QK_TRY(qk_recast_job(job, &recast));
  if (recast.conv) job = &recast;
  const qk_algorithm *algorithm;
  qk_packed *packed;
  QK_TRY(choose(job, &algorithm, &packed));
  snprintf(info->algorithm, sizeof info->algorithm, "%s", algorithm->name);
  snprintf(info->kernel, sizeof info->kernel, "%s", algorithm->kernel(job, packed)->name);
  return QKERN_OK;
}

void qk_conv_release_packed(qkern_conv *conv) {
  for (size_t i = 0; i < QK_MAX_ALGORITHMS; i++) {
    qk_packed *packed = atomic_load(&conv->packed[i]);
    if (!packed || packed == &declined) continue;
    for (size_t n = 0; n < 2; n++) {
      qk_release(atomic_load(&packed->spare_epilogues[n]));
      qk_release(atomic_load(&packed->kept_epilogues[n]));
    }
    qk_release(packed);
  }
}
