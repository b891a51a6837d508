#include "depthwise_pack.h"

static bool repeats_smallest_weight(const qkern_conv *conv) {
  const int8_t *end = conv->weights + conv->params.out_channels * conv->depth;
  size_t last = SIZE_MAX;
  for (const int8_t *at = conv->weights; (at = memchr(at, INT8_MIN, (size_t)(end - at))); at++) {
    size_t channel = (size_t)(at - conv->weights) / conv->depth;
    if (channel == last) return true;
    last = channel;
  }
  return false;
}

static bool holds_weights(const qk_kernel *kernel, const qkern_conv *conv) {
  bool pairs = kernel->traits & QK_PAIRS_PRODUCTS;
  if (!(kernel->traits & QK_BYTE_CELLS)) return true;
  if (!conv->has_zero_points) return !pairs || !repeats_smallest_weight(conv);
  for (size_t c = 0; c < conv->params.out_channels; c++)
    for (size_t i = 0; i < conv->depth; i++) {
      int32_t weight = conv->weights[c * conv->depth + i] - conv->channels[c].zero_point;
      if (weight < INT8_MIN + pairs || weight > INT8_MAX) return false;
    }
  return true;
}

/* The pinned kernel, if it is one of those that make or read cells. */
static const qk_kernel *pinned_kernel(void) {
  const qk_kernel *kernel = qk_pinned_kernel();
  return kernel && kernel->kr && strcmp(kernel->algorithm, "depthwise") == 0 ? kernel : NULL;
}

/* The best kernel for any filter size whose cells can hold these weights. A layer too narrow for
 * its strip takes a later one, if this build has one that is not plain C. */
static const qk_kernel *layout_for(const qkern_conv *conv) {
  const qk_kernel *best = pinned_kernel(), *kernel;
  if (best && holds_weights(best, conv)) return best;
  size_t widest = qk_max(conv->params.out_channels, QK_LEAST_STRIP);
  best = NULL;
  for (size_t n = 0; (kernel = qk_nth_kernel(conv->target, QK_DWCONV, n)); n++) {
    bool portable = !qk_nth_kernel(conv->target, QK_DWCONV, n + 1); /* it holds any weights */
    if (best && (best->nr <= widest || portable)) break;
    if (holds_weights(kernel, conv)) best = kernel;
  }
  return best;
}

const qk_kernel *qk_depthwise_kernel(const qkern_conv *conv, const qk_kernel *layout,
                                     qk_role role) {
  const qk_kernel *kernel = layout->role == role ? layout : NULL;
  for (size_t n = 0; !kernel && qk_nth_kernel(conv->target, role, n); n++) {
    const qk_kernel *other = qk_nth_kernel(conv->target, role, n);
    if (other->nr == layout->nr && other->kr == layout->kr && other->traits == layout->traits)
      kernel = other;
  }
  return kernel;
}

static const qk_kernel *sliding_kernel_for(const qkern_conv *conv, const qk_kernel *layout) {
  const qkern_conv_params *p = &conv->params;
  if (p->kernel_height != 3 || p->kernel_width != 3 || p->dilation_width != 1 ||
      p->stride_width > 2 || conv->group_outputs != 1 || p->out_channels < layout->nr)
    return NULL;
  qk_role role = p->stride_width == 1 ? QK_DWCONV_3X3S1 : QK_DWCONV_3X3S2;
  return pinned_kernel() ? qk_pinned_for(role) : qk_depthwise_kernel(conv, layout, role);
}

static void pack_sliding_channel(const qkern_conv *conv, size_t channel, size_t lane, size_t strip,
                                 int16_t *filter) {
  /* Each tap's cell, and its place in the pair. */
  static const uint8_t places[9][2] = {{0, 0}, {1, 0}, {2, 0}, {0, 1}, {1, 1},
                                       {2, 1}, {3, 1}, {4, 0}, {4, 1}};
  for (size_t tap = 0; tap < 9; tap++)
    filter[2 * (places[tap][0] * strip + lane) + places[tap][1]] =
        (int16_t)(conv->weights[9 * channel + tap] - conv->channels[channel].zero_point);
}

static void pack_channel(const qkern_conv *conv, const qk_depthwise_weights *w, size_t channel,
                         size_t lane, size_t shift, void *filter) {
  size_t kr = w->layout->kr, width = conv->params.kernel_width;
  const int8_t *weights = conv->weights + channel * conv->depth;
  for (size_t row = shift; row < shift + conv->params.kernel_height; row++)
    for (size_t column = 0; column < width; column++) {
      int32_t weight = *weights++ - conv->channels[channel].zero_point;
      size_t at = ((row / kr * width + column) * w->strip + lane) * kr + row % kr;
      if (w->layout->traits & QK_BYTE_CELLS)
        ((int8_t *)filter)[at] = (int8_t)weight;
      else
        ((int16_t *)filter)[at] = (int16_t)weight;
    }
}

qkern_status qk_depthwise_pack(const qkern_conv *conv, qk_packed **result) {
  const qkern_conv_params *p = &conv->params;
  const qk_kernel *layout = layout_for(conv);
  /* One channel block for the whole layer, so that a strip can start at any channel. */
  qk_depthwise_weights w = {
      .head = {.groups = 1,
               .nr = qk_max(p->out_channels, layout->nr),
               .center = layout->traits & QK_SIGNED_INPUT ? 128 : 0},
      .layout = layout,
      .sliding_kernel = sliding_kernel_for(conv, layout),
      .strip = layout->nr,
      .strips = qk_divide_up(p->out_channels, layout->nr),
      .down = qk_lattice_of(p->stride_height, p->dilation_height),
      .across = qk_lattice_of(p->stride_width, p->dilation_width),
      .pitch = qk_min(layout->kr, 2),
      .cell_size = (size_t)layout->nr * layout->kr * (layout->traits & QK_BYTE_CELLS ? 1 : 2),
  };
  w.shifts = w.down.stride % w.pitch ? 2 : 1;
  w.lines = qk_divide_up(p->kernel_height + w.shifts - 1, layout->kr);
  w.filter_size = w.lines * p->kernel_width * w.cell_size;

  size_t size = sizeof w;
  size_t filters_at = qk_reserve(&size, qk_mul(w.strips * w.shifts, w.filter_size));
  size_t sliding_size = w.sliding_kernel ? QK_SLIDING_CELLS * w.cell_size : 0;
  size_t sliding_at = qk_reserve(&size, qk_mul(w.strips, sliding_size));
  qk_depthwise_weights *packed = qk_allocate(size);
  if (!packed) return qk_no_memory();
  memset(packed, 0, size);
  char *filter = qk_at(packed, filters_at);
  char *sliding = sliding_size ? qk_at(packed, sliding_at) : NULL;
  w.filters = filter;
  w.sliding = sliding;
  for (size_t strip = 0; strip < w.strips; strip++, filter += w.shifts * w.filter_size)
    for (size_t n = 0; n < qk_min(p->out_channels, w.strip); n++) {
      size_t channel = qk_strip_start(&w, strip) + n, lane = qk_strip_lane(layout, n);
      for (size_t shift = 0; shift < w.shifts; shift++)
        pack_channel(conv, &w, channel, lane, shift, filter + shift * w.filter_size);
      if (sliding)
        pack_sliding_channel(conv, channel, lane, w.strip, qk_at(sliding, strip * sliding_size));
    }
  *packed = w;
  *result = &packed->head;
  return QKERN_OK;
}

void qk_load_strip_channels(qk_strip_channels *strip, const qk_depthwise_weights *weights,
                            const qk_plan *plan, size_t first) {
  for (size_t n = 0; n < weights->strip; n += 4) {
    const char *from = plan->blocks + 4 * (first + n);
    size_t lane = qk_strip_lane(weights->layout, n), array_size = 4 * weights->head.nr;
    for (size_t i = 0; i <= QK_CHANNEL_OFFSET; i++)
      memcpy(&strip->arrays[i * weights->strip + lane], from + i * array_size, 16);
  }
}
