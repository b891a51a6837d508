/* Chooses a job's recast. Costs are in steps: four products for each column of the target's
 * narrowest tile. Only speed depends on them. */
#include <float.h>

#include "conv/conv_rows.h"
#include "conv/depthwise/depthwise_pack.h"
#include "conv/recast.h"

enum {
  MOST_OUTPUTS = 64, /* of a recast's group */
  MOST_WEIGHTS = 4 << 20,
  LEAST_PIXELS = 64,
  LEAST_WINOGRAD_INPUTS = 16,
  LEAST_PANEL_DEPTH = 64,
  MOST_UNROLLED_TAPS = 25, /* of a depthwise kernel */
  STEP = 4,
  TRANSPOSING = 3, /* a panel takes as long as multiplying it by this many filters */
  /* What these cost for each pixel. */
  CALL = 2,
  EPILOGUE = 4,
  RAGGED_STORE = 2,
  STAGING = 2,
  GATHERING = 2,
  /* In pixels: a tile's height, and the work of fetching the weights or of a row's last pixel. */
  TILE = 8,
  PLANNING = 2000,
};
static const double TAP = 0.75, WORTH_CHANGING = 0.8;
static const double PAIR_RATE = 1.75;         /* the direct rate of a target with no dot product */
static const double WINOGRAD_PRODUCTS = 0.35; /* for each direct one, with the transforms */

/* The taps that some window lays on x. */
static qk_taps taps_in_use(size_t kernel, size_t stride, size_t dilation, ptrdiff_t start,
                           size_t inputs, size_t outputs) {
  ptrdiff_t last_start = start + (ptrdiff_t)((outputs - 1) * stride);
  size_t first = last_start < 0 ? qk_divide_up((size_t)-last_start, dilation) : 0;
  size_t end = start < (ptrdiff_t)inputs ? qk_divide_up(inputs - (size_t)start, dilation) : 0;
  first = qk_min(first, kernel - 1);
  return (qk_taps){first, qk_max(first + 1, qk_min(end, kernel)) - first};
}

static bool is_depthwise(const qkern_conv_params *p, const qk_job *job) {
  return p->in_channels == p->groups && qk_is_code(job->y.dtype) && qk_suits_depthwise(p);
}

static bool crops(const qk_job *job, qk_recast *r) {
  const qkern_conv_params *p = &job->conv->params;
  size_t taps = p->kernel_height * p->kernel_width;
  if (taps <= (is_depthwise(p, job) ? MOST_UNROLLED_TAPS : 1)) return false;
  qk_taps down = taps_in_use(p->kernel_height, p->stride_height, p->dilation_height, job->top,
                             job->x.height, job->y.height);
  qk_taps across = taps_in_use(p->kernel_width, p->stride_width, p->dilation_width, job->left,
                               job->x.width, job->y.width);
  if (down.count * across.count > taps / 2) return false;
  r->down = down, r->across = across;
  return true;
}

/* A tile with longer steps would waste most of them on the short runs of a narrow layer. */
static size_t narrowest_tile(const qkern_conv *conv) {
  qk_query query = {.role = QK_ROUNDED(conv, QK_GEMM), .not_borrowed = true};
  size_t nr = MOST_OUTPUTS;
  while ((query.after = qk_find_kernel(conv->target, &query)))
    if (query.after->kr <= 2 * STEP) nr = qk_min(nr, query.after->nr);
  return nr;
}

/* Depthwise kernels gain little from a dot product that makes the target's GEMM quicker. */
static double depthwise_cost(const qkern_conv_params *p, const qkern_target *target, size_t nr) {
  double slowness = target->rates.direct > PAIR_RATE ? target->rates.direct / PAIR_RATE : 1;
  size_t strips = qk_divide_up(p->out_channels, QK_LEAST_STRIP);
  size_t staged =
      qk_min(p->stride_height, p->kernel_height) * qk_min(p->stride_width, p->kernel_width);
  bool is_narrow = p->out_channels < QK_LEAST_STRIP;
  double gathering = is_narrow || p->out_channels > p->groups ? GATHERING : 0;
  double filtering = (double)(qk_divide_up(p->kernel_height, 2) * p->kernel_width) + EPILOGUE;
  double strip = filtering + (double)staged * (STAGING + gathering) + (is_narrow ? GATHERING : 0);
  return (double)strips * strip * slowness * QK_LEAST_STRIP / (double)nr;
}

/* The share of a GEMM's cost that is left if the layer runs by Winograd. */
static double after_winograd(const qkern_conv_params *p, const qkern_target *target) {
  bool may = target->rates.winograd && qk_has_winograds_shape(p) &&
             p->in_channels >= LEAST_WINOGRAD_INPUTS;
  return may ? WINOGRAD_PRODUCTS * target->rates.direct / target->rates.winograd : 1;
}

static double gemm_cost(const qkern_conv_params *p, const qkern_target *target, size_t depth,
                        size_t nr) {
  qk_runs runs = qk_runs_of(&(qkern_conv){.params = *p, .depth = depth});
  size_t outputs = p->out_channels / p->groups;
  double steps = (double)runs.taps * ((double)qk_divide_up(runs.k, STEP) + TAP);
  double blocks = (double)qk_divide_up(outputs, nr), multiplied = blocks;
  const qk_kernel *panel =
      qk_find_kernel(target, &(qk_query){.role = QK_PANEL_GEMM, .not_borrowed = true});
  if (panel && p->groups == 1 && outputs < nr && depth >= LEAST_PANEL_DEPTH)
    multiplied = (double)(qk_round_up(outputs, panel->nr) + TRANSPOSING) / (double)nr;
  double group = CALL + (outputs % nr ? RAGGED_STORE : 0) + multiplied * steps + blocks * EPILOGUE;
  return (double)p->groups * group * after_winograd(p, target);
}

static double cost_of(const qk_job *job, const qk_recast *r, size_t nr) {
  qkern_conv_params p = qk_recast_params(job->conv, r);
  size_t depth = qk_mul(qk_mul(p.kernel_height, p.kernel_width), p.in_channels / p.groups);
  if (r->groups * r->pixels > 1 && qk_mul(depth, p.out_channels) > MOST_WEIGHTS) return DBL_MAX;
  size_t width = qk_is_pointwise(job) ? qk_job_pixels(job) : job->y.width;
  size_t line = width / r->pixels, lines = qk_job_pixels(job) / width;
  if (!line) return DBL_MAX;
  if (width % r->pixels) line = qk_round_up(line, TILE) + TILE / 2;
  return ((double)lines * (double)line + TILE) *
         (is_depthwise(&p, job) ? depthwise_cost(&p, job->conv->target, nr)
                                : gemm_cost(&p, job->conv->target, depth, nr));
}

/* Plain C has no tile to fill, and whole strips of a depthwise layer waste nothing. */
static bool widens(const qk_job *job, qk_recast *best) {
  const qkern_conv *conv = job->conv;
  size_t groups = conv->params.groups, most = MOST_OUTPUTS / conv->group_outputs;
  if (!conv->target->base || most <= 2 || qk_job_pixels(job) < LEAST_PIXELS ||
      (conv->group_inputs == 1 && conv->group_outputs == 1 && groups >= QK_LEAST_STRIP))
    return false;
  bool pixels_touch = job->y_pixel == job->y.channels * qk_element_size(job->y.dtype);
  size_t nr = narrowest_tile(conv);
  qk_recast r = *best;
  double least = cost_of(job, &r, nr) * WORTH_CHANGING - PLANNING;
  for (r.groups = 1; r.groups <= qk_min(groups, most); r.groups++) {
    if (groups % r.groups) continue;
    size_t most_pixels = r.groups == groups && pixels_touch ? most / groups : 1;
    for (r.pixels = 1; r.pixels <= most_pixels; r.pixels *= 2) {
      double cost = cost_of(job, &r, nr);
      if (cost < least) least = cost, *best = r;
    }
  }
  return best->groups * best->pixels > 1;
}

bool qk_choose_recast(const qk_job *job, qk_recast *r) {
  const qkern_conv_params *p = &job->conv->params;
  if (job->is_dynamic || job->y.dtype == QKERN_FLOAT32 || !qk_elements(&job->y)) return false;
  *r = (qk_recast){r->is_turned, {0, p->kernel_height}, {0, p->kernel_width}, 1, 1};
  bool is_cropped = crops(job, r);
  /* Depthwise kernels work along rows. */
  bool needs_rows = r->is_turned && is_depthwise(p, job) && job->y.width >= LEAST_PIXELS;
  return widens(job, r) || is_cropped || needs_rows;
}

qkern_conv_params qk_recast_params(const qkern_conv *conv, const qk_recast *r) {
  qkern_conv_params p = conv->params;
  p.groups /= r->groups;
  p.out_channels *= r->pixels;
  p.kernel_height = r->down.count, p.kernel_width = r->across.count;
  if (p.kernel_height == 1) p.dilation_height = 1;
  if (p.kernel_width == 1) p.dilation_width = 1;
  if (r->pixels == 1) return p;
  /* With no gap between its windows, each row of one is a single run. */
  size_t last = qk_max(qk_extent(p.kernel_width, p.dilation_width), p.stride_width);
  p.kernel_width = qk_add(qk_mul(r->pixels - 1, p.stride_width), last);
  p.stride_width = qk_mul(p.stride_width, r->pixels);
  p.dilation_width = 1;
  return p;
}
