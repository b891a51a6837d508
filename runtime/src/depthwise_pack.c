#include "depthwise_pack.h"

static bool holds_weights(const qk_kernel *kernel, const qkern_conv *conv) {
  if (!(kernel->traits & QK_BYTE_CELLS) || !conv->has_zero_points) return true;
  for (size_t c = 0; c < conv->params.out_channels; c++)
    for (size_t i = 0; i < conv->depth; i++) {
      int32_t weight = conv->weights[c * conv->depth + i] - conv->channels[c].zero_point;
      if (weight < INT8_MIN || weight > INT8_MAX) return false;
    }
  return true;
}

const qk_kernel *qk_depthwise_layout(const qkern_conv *conv) {
  const qk_kernel *kernel = qk_pinned_kernel();
  bool pinned = kernel && kernel->kr && strcmp(kernel->algorithm, "depthwise") == 0;
  if (pinned && holds_weights(kernel, conv)) return kernel;
  for (size_t n = 0;; n++) /* the portable kernel holds any */
    if (holds_weights(kernel = qk_nth_kernel(conv->target, QK_DWCONV, n), conv)) return kernel;
}

static void pack_channel(const qkern_conv *conv, const qk_depthwise_weights *w, size_t channel,
                         size_t lane, size_t shift, void *filter) {
  size_t kr = w->layout->kr, width = conv->params.kernel_width;
  const int8_t *weights = conv->weights + channel * conv->depth;
  for (size_t row = shift; row < shift + conv->params.kernel_height; row++)
    for (size_t column = 0; column < width; column++) {
      int32_t weight = *weights++ - conv->channels[channel].zero_point;
      size_t at = ((row / kr * width + column) * QK_STRIP + lane) * kr + row % kr;
      if (w->layout->traits & QK_BYTE_CELLS)
        ((int8_t *)filter)[at] = (int8_t)weight;
      else
        ((int16_t *)filter)[at] = (int16_t)weight;
    }
}

qkern_status qk_depthwise_pack(const qkern_conv *conv, qk_packed **result) {
  const qkern_conv_params *p = &conv->params;
  const qk_kernel *layout = qk_depthwise_layout(conv);
  /* One channel block for the whole layer, so that a strip can start at any channel. */
  qk_depthwise_weights w = {
      .head = {.groups = 1,
               .nr = qk_max(p->out_channels, QK_STRIP),
               .center = layout->traits & QK_SIGNED_INPUT ? 128 : 0},
      .layout = layout,
      .down = qk_lattice_of(p->stride_height, p->dilation_height),
      .across = qk_lattice_of(p->stride_width, p->dilation_width),
      .pitch = qk_min(layout->kr, 2),
      .cell_size = QK_STRIP * layout->kr * (layout->traits & QK_BYTE_CELLS ? 1 : 2),
  };
  w.shifts = w.down.stride % w.pitch ? 2 : 1;
  w.lines = qk_divide_up(p->kernel_height + w.shifts - 1, layout->kr);
  w.filter_size = w.lines * p->kernel_width * w.cell_size;

  size_t strips = qk_divide_up(p->out_channels, QK_STRIP), size = sizeof w;
  size_t filters_at = qk_reserve(&size, qk_mul(strips * w.shifts, w.filter_size));
  qk_depthwise_weights *packed = qk_allocate(size);
  if (!packed) return qk_no_memory();
  memset(packed, 0, size);
  char *filter = qk_at(packed, filters_at);
  w.filters = filter;
  for (size_t strip = 0; strip < strips; strip++)
    for (size_t shift = 0; shift < w.shifts; shift++, filter += w.filter_size)
      for (size_t n = 0; n < qk_min(p->out_channels, QK_STRIP); n++)
        pack_channel(conv, &w, qk_strip_start(p->out_channels, strip) + n, qk_strip_lane(layout, n),
                     shift, filter);
  *packed = w;
  *result = &packed->head;
  return QKERN_OK;
}
