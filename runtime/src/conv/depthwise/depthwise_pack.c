#include "conv/depthwise/depthwise_pack.h"

static const qk_kernel *sliding_kernel_for(const qkern_conv *conv, const qk_kernel *layout) {
  const qkern_conv_params *p = &conv->params;
  if (p->kernel_height != 3 || p->kernel_width != 3 || p->dilation_width != 1 ||
      p->stride_width > 2 || conv->group_outputs != 1 || p->out_channels < layout->nr)
    return NULL;
  qk_role role =
      p->stride_width == 1 ? QK_ROUNDED(conv, QK_DWCONV_3X3S1) : QK_ROUNDED(conv, QK_DWCONV_3X3S2);
  return qk_find_kernel(conv->target,
                        &(qk_query){.role = role, .layout = layout, .is_shortcut = true});
}

/* Leaves *result NULL if the kernel would not be exact for these weights. */
static qkern_status pack_for(const qk_kernel *layout, const qkern_conv *conv, size_t terms,
                             qk_packed **result) {
  const qkern_conv_params *p = &conv->params;
  qk_layout cells = qk_layout_of(layout);
  qk_depthwise_weights w = {
      .head = {.groups = 1, .nr = layout->nr, .steps_back = true, .center = qk_center_of(&cells)},
      .layout = layout,
      .sliding_kernel = sliding_kernel_for(conv, layout),
      .channels = p->out_channels,
      .strip = layout->nr,
      .strips = qk_divide_up(p->out_channels, layout->nr),
      .down = qk_lattice_of(p->stride_height, p->dilation_height),
      .across = qk_lattice_of(p->stride_width, p->dilation_width),
      .pitch = qk_min(layout->kr, 2),
      .terms = terms,
      .cell_size = qk_cell_size(&cells),
  };
  w.shifts = w.down.stride % w.pitch ? 2 : 1;
  w.lines = qk_filter_lines(&cells, p->kernel_height, w.shifts - 1);
  w.filter_size = terms * w.lines * p->kernel_width * w.cell_size;

  size_t size = sizeof w;
  size_t filters_at = qk_reserve(&size, qk_mul(w.strips * w.shifts, w.filter_size));
  size_t sliding_size = w.sliding_kernel ? QK_SLIDING_CELLS * w.cell_size : 0;
  size_t sliding_at = qk_reserve(&size, qk_mul(w.strips, sliding_size));
  size_t zeros_at = qk_reserve(&size, terms > 1 ? conv->depth : 0);
  qk_depthwise_weights *packed = qk_allocate(size);
  if (!packed) return qk_no_memory();
  memset(packed, 0, size);
  char *filters = qk_at(packed, filters_at);
  char *sliding = sliding_size ? qk_at(packed, sliding_at) : NULL;
  w.filters = filters;
  w.sliding = sliding;
  *packed = w;
  bool exact = true;
  for (size_t strip = 0; strip < w.strips; strip++, filters += w.shifts * w.filter_size)
    for (size_t n = 0; exact && n < qk_min(p->out_channels, w.strip); n++) {
      size_t channel = qk_strip_start(&w, strip) + n;
      qk_filter filter = qk_filter_of(conv, channel, p->kernel_width);
      qk_filter parts[2] = {filter, filter};
      if (terms > 1) parts[0].zero_point = 0, parts[1].weights = qk_at(packed, zeros_at);
      for (size_t i = 0; i < w.shifts * terms; i++)
        exact &= qk_pack_depthwise_filter(&cells, &parts[i % terms], i / terms,
                                          filters + i * (w.filter_size / terms), n);
      if (sliding) qk_pack_sliding_filter(&cells, &filter, qk_at(sliding, strip * sliding_size), n);
    }
  if (exact)
    *result = &packed->head;
  else
    qk_release(packed);
  return QKERN_OK;
}

/* A dot product is four times as fast as a multiply of 16-bit cells, so two of them still pay. */
static qkern_status pack_in_fewest_terms(const qk_kernel *layout, const qkern_conv *conv,
                                         qk_packed **result) {
  QK_TRY(pack_for(layout, conv, 1, result));
  return *result || layout->kr < 4 ? QKERN_OK : pack_for(layout, conv, 2, result);
}

static const qk_kernel *next_layout(const qkern_conv *conv, const qk_kernel *after) {
  return qk_find_kernel(conv->target,
                        &(qk_query){.role = QK_ROUNDED(conv, QK_DWCONV), .after = after});
}

/* Whether the layer is too narrow for this layout's strip, and the next is not plain C. */
static bool leaves_to_next(const qkern_conv *conv, const qk_kernel *layout) {
  size_t widest = qk_max(conv->params.out_channels, QK_LEAST_STRIP);
  return layout->nr > widest && next_layout(conv, next_layout(conv, layout));
}

/* For the best kernel whose cells can hold these weights. The last, plain C, holds any. */
qkern_status qk_depthwise_pack(const qkern_conv *conv, qk_packed **result) {
  const qk_kernel *required = qk_required_layout("depthwise");
  if (required) QK_TRY(pack_in_fewest_terms(required, conv, result));
  for (const qk_kernel *layout = NULL; !*result;) {
    layout = next_layout(conv, layout);
    if (!leaves_to_next(conv, layout)) QK_TRY(pack_in_fewest_terms(layout, conv, result));
  }
  return QKERN_OK;
}
