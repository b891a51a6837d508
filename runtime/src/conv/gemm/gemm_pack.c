#include "conv/gemm/gemm_pack.h"

#include "gemm/choices.h"

static const qk_kernel *cheapest_layout(const qkern_conv *conv, uint32_t without_traits) {
  qk_query query = {.role = QK_ROUNDED(conv, QK_GEMM), .without_traits = without_traits};
  qk_runs runs = qk_runs_of(conv);
  return qk_cheapest_layout(conv->target, query, runs.taps, runs.k, conv->group_outputs);
}

/* Leaves *result NULL if the kernel would not be exact for these weights. */
static qkern_status pack_for(const qk_kernel *kernel, const qkern_conv *conv, qk_packed **result) {
  const qkern_conv_params *p = &conv->params;
  qk_layout layout = qk_layout_of(kernel);
  size_t nr = layout.nr, group_blocks = qk_divide_up(conv->group_outputs, nr);
  qk_runs runs = qk_runs_of(conv);
  size_t block_size = qk_mul(qk_mul(runs.taps, qk_gemm_run_size(&layout, runs.k)), nr);
  size_t size = sizeof(qk_gemm_weights);
  size_t surplus_at = qk_reserve(&size, qk_mul(p->out_channels, sizeof(uint32_t)));
  size_t blocks_at = qk_reserve(&size, qk_mul(p->groups * group_blocks, block_size));
  qk_gemm_weights *packed = qk_allocate(size);
  if (!packed) return qk_no_memory();
  memset(packed, 0, size);

  uint32_t *surplus = qk_at(packed, surplus_at);
  int8_t *blocks = qk_at(packed, blocks_at);
  *packed = (qk_gemm_weights){
      {.groups = p->groups, .nr = nr, .center = qk_center_of(&layout), .surplus = surplus},
      kernel,
      block_size,
      blocks};
  for (size_t c = 0; c < p->out_channels; c++) {
    size_t n = c % conv->group_outputs, block = c / conv->group_outputs * group_blocks + n / nr;
    qk_filter filter = qk_filter_of(conv, c, runs.k);
    if (!qk_pack_gemm_filter(&layout, &filter, blocks + block * block_size, n % nr)) {
      qk_release(packed);
      return QKERN_OK;
    }
    surplus[c] = qk_gemm_surplus(&layout, &filter);
  }
  *result = &packed->head;
  return QKERN_OK;
}

qkern_status qk_gemm_pack(const qkern_conv *conv, qk_packed **result) {
  const qk_kernel *required = qk_required_layout("gemm");
  QK_TRY(pack_for(required ? required : cheapest_layout(conv, 0), conv, result));
  return *result ? QKERN_OK : pack_for(cheapest_layout(conv, QK_SUMS_PAIRS), conv, result);
}
