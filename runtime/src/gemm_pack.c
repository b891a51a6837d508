#include "gemm_pack.h"

/* In steps of depth: what it costs to add up a pair kernel's lanes, and to store a ragged tile. */
enum { ADDING_ACROSS = 32, RAGGED_TILE = 32 };

/* Roughly the time for one output pixel, padding included. `qkern tune` follows the same rule. */
static double layout_cost(const qkern_conv *conv, const qk_kernel *kernel) {
  qk_runs runs = qk_runs_of(conv);
  double depth = (double)runs.taps * (double)qk_round_up(runs.k, kernel->kr);
  if (kernel->traits & QK_SUMS_PAIRS) depth = (depth + ADDING_ACROSS) / 2;
  if (kernel->traits & QK_FOLDS_SIGNS) depth *= 1.25; /* it prepares every weight */
  size_t columns = qk_round_up(conv->group_outputs, kernel->nr);
  return depth * (double)columns + (columns > conv->group_outputs ? RAGGED_TILE * kernel->nr : 0);
}

/* Whether a step, as pack_run lays it out, has -128 at two places half a step apart. */
static bool pairs_can_wrap(const qkern_conv *conv, size_t kr) {
  size_t k = qk_runs_of(conv).k;
  const int8_t *end = conv->weights + conv->params.out_channels * conv->depth;
  for (const int8_t *run = conv->weights; run < end; run += k) {
    bool wraps = false;
    for (size_t start = 0; start < k; start += kr)
      for (size_t i = start; i + kr / 2 < qk_min(k, start + kr); i++)
        wraps |= (run[i] == INT8_MIN) & (run[i + kr / 2] == INT8_MIN);
    if (wraps) return true;
  }
  return false;
}

static bool is_exact(const qkern_conv *conv, const qk_kernel *kernel) {
  return !(kernel->traits & QK_SUMS_PAIRS) || !pairs_can_wrap(conv, kernel->kr);
}

/* The target's first layout, unless a later one saves 3%. */
static const qk_kernel *cheapest_layout(const qkern_conv *conv, uint32_t without_traits) {
  const qk_kernel *best = NULL;
  for (size_t i = 0; i < conv->target->kernel_count; i++) {
    const qk_kernel *kernel = &conv->target->kernels[i];
    if (kernel->role != QK_GEMM || kernel->traits & without_traits) continue;
    if (!best || 32 * layout_cost(conv, kernel) < 31 * layout_cost(conv, best)) best = kernel;
  }
  return best;
}

const qk_kernel *qk_gemm_layout(const qkern_conv *conv) {
  const qk_kernel *kernel = qk_pinned_kernel();
  if (!kernel || !kernel->nr || strcmp(kernel->algorithm, "gemm") != 0)
    kernel = cheapest_layout(conv, 0);
  return is_exact(conv, kernel) ? kernel : cheapest_layout(conv, QK_SUMS_PAIRS);
}

/* Spreads one run of a filter over zeroed steps of nr * kr bytes. A short last step goes to the
 * end of its slot, since the kernel steps back for it; a run shorter than one step cannot. */
static inline void pack_run(int8_t *restrict to, const int8_t *restrict run, size_t k, size_t nr,
                            size_t kr) {
  size_t i = 0;
  for (; i + kr <= k; i += kr, to += nr * kr) memcpy(to, run + i, kr);
  if (i < k) memcpy(to + (i ? kr - (k - i) : 0), run + i, k - i);
}

static void pack_filter(int8_t *to, const int8_t *filter, qk_runs runs, size_t nr, size_t kr) {
  for (size_t tap = 0; tap < runs.taps; tap++, filter += runs.k) {
    int8_t *steps = to + tap * qk_round_up(runs.k, kr) * nr;
    switch (kr) { /* a constant size turns the copy into one move */
      case 1: pack_run(steps, filter, runs.k, nr, 1); break;
      case 4: pack_run(steps, filter, runs.k, nr, 4); break;
      case 8: pack_run(steps, filter, runs.k, nr, 8); break;
      case 16: pack_run(steps, filter, runs.k, nr, 16); break;
      default: pack_run(steps, filter, runs.k, nr, kr);
    }
  }
}

static uint32_t negative_magnitudes(const int8_t *filter, size_t depth) {
  uint32_t sum = 0;
  for (size_t i = 0; i < depth; i++) sum += filter[i] < 0 ? (uint32_t)-filter[i] : 0;
  return sum;
}

qkern_status qk_gemm_pack(const qkern_conv *conv, qk_packed **result) {
  const qkern_conv_params *p = &conv->params;
  const qk_kernel *kernel = qk_gemm_layout(conv);
  size_t nr = kernel->nr, kr = kernel->kr, group_blocks = qk_divide_up(conv->group_outputs, nr);
  qk_runs runs = qk_runs_of(conv);
  size_t block_size = qk_mul(qk_mul(runs.taps, qk_round_up(runs.k, kr)), nr);
  size_t size = sizeof(qk_gemm_weights);
  size_t excess_at = qk_reserve(&size, qk_mul(p->out_channels, sizeof(uint32_t)));
  size_t blocks_at = qk_reserve(&size, qk_mul(p->groups * group_blocks, block_size));
  qk_gemm_weights *packed = qk_allocate(size);
  if (!packed) return qk_no_memory();
  memset(packed, 0, size);

  uint32_t *excess = qk_at(packed, excess_at);
  int8_t *blocks = qk_at(packed, blocks_at);
  int32_t center = kernel->traits & (QK_SIGNED_INPUT | QK_FOLDS_SIGNS) ? 128 : 0;
  *packed = (qk_gemm_weights){{p->groups, nr, center, excess, NULL}, kernel, block_size, blocks};
  for (size_t c = 0; c < p->out_channels; c++) {
    size_t n = c % conv->group_outputs, block = c / conv->group_outputs * group_blocks + n / nr;
    const int8_t *filter = conv->weights + c * conv->depth;
    pack_filter(blocks + block * block_size + n % nr * kr, filter, runs, nr, kr);
    /* Row sums are of unsigned codes, whatever the kernel's center. */
    excess[c] = (uint32_t)(-conv->channels[c].zero_point * center) * (uint32_t)conv->depth;
    if (kernel->traits & QK_FOLDS_SIGNS) excess[c] -= negative_magnitudes(filter, conv->depth);
  }
  *result = &packed->head;
  return QKERN_OK;
}
