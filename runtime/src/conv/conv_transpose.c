/* Transposed convolution. Output pixels a stride apart, a phase, all meet the same few weights, so
 * each phase is an ordinary convolution of x that writes to every stride-th pixel of y. */
#include "conv/joined_phases.h"
#include "conv/lattice.h"

typedef struct {
  size_t kernel, stride, dilation, before, after, extra;
  qk_lattice lattice; /* a phase takes weights `stride` apart, and inputs `apart` apart */
  size_t phases;      /* that have weights; phase i starts with weight i */
} axis;

struct qkern_conv_transpose {
  size_t in_channels, out_channels;
  axis down, across;
  qkern_conv *joined;    /* if this is not NULL, it stands for all the rest */
  qkern_conv *bias_only; /* for the pixels that no weight reaches; NULL if there can be none */
  qkern_conv *phases[];  /* [down.phases][across.phases] */
};

static axis axis_of(size_t kernel, size_t stride, size_t dilation, size_t before, size_t after,
                    size_t extra) {
  qk_lattice lattice = qk_lattice_of(stride, dilation);
  size_t phases = qk_min(kernel, lattice.stride);
  return (axis){kernel, stride, dilation, before, after, extra, lattice, phases};
}

static size_t taps_of(const axis *a, size_t phase) {
  return qk_divide_up(a->kernel - phase, a->lattice.stride);
}

static size_t phase_count(const qkern_conv_transpose *t) {
  return t->down.phases * t->across.phases;
}

static qkern_status check_axis(const char *name, const axis *a) {
  QK_REQUIRE(a->extra < qk_max(a->stride, a->dilation),
             "output_pad_%s is %zu; it must be less than the stride, %zu, or the dilation, %zu",
             name, a->extra, a->stride, a->dilation);
  QK_REQUIRE(qk_extent(a->kernel, a->dilation) <= QK_MAX_SIZE,
             "the dilated kernel's %s is too large", name);
  return QKERN_OK;
}

static qkern_conv_params part_params(const qkern_conv *whole, size_t height, size_t width) {
  qkern_conv_params p = whole->params;
  p.kernel_height = height, p.kernel_width = width;
  p.stride_height = p.stride_width = p.dilation_height = p.dilation_width = 1;
  p.pad_top = p.pad_bottom = p.pad_left = p.pad_right = 0;
  return p;
}

static qkern_status create_phase(qkern_conv_transpose *t, const qkern_conv *whole, size_t index) {
  size_t top = index / t->across.phases, left = index % t->across.phases, run = whole->group_inputs;
  qkern_conv_params p = part_params(whole, taps_of(&t->down, top), taps_of(&t->across, left));
  if (p.kernel_height > 1) p.dilation_height = t->down.lattice.apart;
  if (p.kernel_width > 1) p.dilation_width = t->across.lattice.apart;
  QK_TRY(qk_conv_create_like(whole, &p, &t->phases[index]));
  int8_t *to = (int8_t *)t->phases[index]->weights;
  for (size_t c = 0; c < p.out_channels; c++) /* later weights meet earlier inputs */
    for (size_t i = p.kernel_height; i-- > 0;)
      for (size_t j = p.kernel_width; j-- > 0; to += run) {
        size_t row = top + i * t->down.lattice.stride, column = left + j * t->across.lattice.stride;
        size_t tap = (c * t->down.kernel + row) * t->across.kernel + column;
        memcpy(to, whole->weights + tap * run, run);
      }
  return qk_conv_weigh_like(whole, t->phases[index]);
}

/* One input channel, with weights of zero. */
static qkern_status create_bias_only(qkern_conv_transpose *t, const qkern_conv *whole) {
  qkern_conv_params p = part_params(whole, 1, 1);
  p.in_channels = p.groups = 1;
  QK_TRY(qk_conv_create_like(whole, &p, &t->bias_only));
  return qk_conv_weigh_like(whole, t->bias_only);
}

static qkern_status create_parts(const qkern_conv *whole, const qkern_conv_params *p,
                                 const size_t extra[2], qkern_conv_transpose **result) {
  bool joins = qk_is_algorithm_wanted("joined", qk_joining_pays(whole));
  qkern_conv_transpose head = {
      .in_channels = p->in_channels,
      .out_channels = p->out_channels,
      .down = axis_of(p->kernel_height, p->stride_height, p->dilation_height, p->pad_top,
                      p->pad_bottom, extra[0]),
      .across = axis_of(p->kernel_width, p->stride_width, p->dilation_width, p->pad_left,
                        p->pad_right, extra[1]),
  };
  QK_TRY(check_axis("height", &head.down));
  QK_TRY(check_axis("width", &head.across));
  if (joins) head.down.phases = head.across.phases = 0;
  size_t count = phase_count(&head);
  qkern_conv_transpose *t = qk_allocate(qk_add(sizeof head, qk_mul(count, sizeof *t->phases)));
  if (!t) return qk_no_memory();
  *t = head;
  for (size_t i = 0; i < count; i++) t->phases[i] = NULL;

  qkern_status status = joins ? qk_join_phases(whole, &t->joined) : QKERN_OK;
  for (size_t i = 0; i < count && status == QKERN_OK; i++) status = create_phase(t, whole, i);
  if (status == QKERN_OK && !joins && count < qk_mul(p->stride_height, p->stride_width))
    status = create_bias_only(t, whole);
  if (status == QKERN_OK)
    *result = t;
  else
    qkern_conv_transpose_destroy(t);
  return status;
}

qkern_status qkern_conv_transpose_create(const qkern_context *context,
                                         const qkern_conv_transpose_params *p,
                                         qkern_conv_transpose **result) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_conv_transpose_create(context, p, result));
  QK_REQUIRE(p && result, "params or conv is NULL");
  *result = NULL;
  qkern_conv_params plain = {
#define SAME(field) .field = p->field
      SAME(in_channels),    SAME(out_channels),  SAME(groups),        SAME(kernel_height),
      SAME(kernel_width),   SAME(stride_height), SAME(stride_width),  SAME(dilation_height),
      SAME(dilation_width), SAME(pad_top),       SAME(pad_bottom),    SAME(pad_left),
      SAME(pad_right),      SAME(weights),       SAME(weight_scales), SAME(weight_zero_points),
      SAME(bias),           SAME(weight_dtype),  SAME(bias_dtype),    SAME(flags),
      SAME(output_min),     SAME(output_max),
#undef SAME
  };
  qkern_conv *whole; /* checks the arguments; each phase then checks that its sums fit */
  QK_TRY(qk_conv_create_for_parts(context, &plain, &whole));
  const size_t extra[] = {p->output_pad_height, p->output_pad_width};
  qkern_status status = create_parts(whole, &plain, extra, result);
  qkern_conv_destroy(whole);
  return status;
}

void qkern_conv_transpose_destroy(qkern_conv_transpose *t) {
  if (!t) return;
  for (size_t i = 0; i < phase_count(t); i++) qkern_conv_destroy(t->phases[i]);
  qkern_conv_destroy(t->bias_only);
  qkern_conv_destroy(t->joined);
  qk_release(t);
}

static qkern_status output_size(const char *name, const axis *a, size_t size, size_t *result) {
  QK_REQUIRE(size > 0, "the input's %s is 0", name);
  size_t whole = qk_add(qk_mul(size - 1, a->stride), qk_extent(a->kernel, a->dilation) + a->extra);
  QK_REQUIRE(whole <= QK_MAX_SIZE, "the result's %s is too large", name);
  QK_REQUIRE(whole > a->before + a->after, "the padding, %zu and %zu, leaves none of a %s of %zu",
             a->before, a->after, name, whole);
  *result = whole - a->before - a->after;
  return QKERN_OK;
}

qkern_status qkern_conv_transpose_shape(const qkern_conv_transpose *t, const qkern_tensor *x,
                                        qkern_tensor *y) {
  QK_REQUIRE(t && x && y, "conv, x or y is NULL");
  QK_REQUIRE(x->channels == t->in_channels, "x has %zu channels; the weights expect %zu",
             x->channels, t->in_channels);
  size_t height = 0, width = 0;
  QK_TRY(output_size("height", &t->down, x->height, &height));
  QK_TRY(output_size("width", &t->across, x->width, &width));
  y->batch = x->batch;
  y->height = height;
  y->width = width;
  y->channels = t->out_channels;
  return QKERN_OK;
}

/* Narrows *size to the outputs of one phase, and says where the first one's window starts in x.
 * Returns the place of that output. */
static size_t place_phase(const axis *a, size_t crop, size_t phase, size_t *size,
                          ptrdiff_t *window) {
  ptrdiff_t stride = (ptrdiff_t)a->stride;
  ptrdiff_t origin = (ptrdiff_t)(phase * a->dilation) - (ptrdiff_t)crop; /* of input 0 */
  ptrdiff_t first = (origin % stride + stride) % stride;
  *window = (first - origin) / stride - (ptrdiff_t)((taps_of(a, phase) - 1) * a->lattice.apart);
  *size = (size_t)first < *size ? qk_divide_up(*size - (size_t)first, a->stride) : 0;
  return (size_t)first;
}

/* As the layer was created. */
static qk_layer_step own_step(const qkern_conv_transpose *t) {
  const qkern_conv_params *p = &(t->joined ? t->joined : t->phases[0])->params;
  return (qk_layer_step){.layer = t,
                         .pad_top = t->down.before,
                         .pad_left = t->across.before,
                         .bounds = {p->output_min, p->output_max}};
}

static qk_job phase_job(const qk_layer_step *step, size_t index, const qkern_tensor *x,
                        const qkern_tensor *y) {
  const qkern_conv_transpose *t = step->layer;
  qk_job job = qk_dense_job(t->phases[index], x, y);
  size_t down = index / t->across.phases, across = index % t->across.phases;
  size_t row = place_phase(&t->down, step->pad_top, down, &job.y.height, &job.top);
  size_t column = place_phase(&t->across, step->pad_left, across, &job.y.width, &job.left);
  job.bounds = step->bounds;
  job.y_offset = row * job.y_row + column * job.y_pixel;
  job.y_row *= qk_min(t->down.stride, y->height);
  job.y_pixel *= qk_min(t->across.stride, y->width);
  return job;
}

static qk_joined_job joined_job(const qk_layer_step *step, const qkern_tensor *x,
                                const qkern_tensor *y) {
  const qkern_conv_transpose *t = step->layer;
  return qk_joined_job_of(t->joined, t->down.stride, t->across.stride, step, x, y);
}

/* Its parts are the phases, after one that computes the first pixel of y from no input. */
typedef struct {
  qk_plan head;
  qk_plan *bias_only;
  size_t y_size, y_pixel;
} transposed_plan;

static void repeat_first_pixel(const transposed_plan *p, void *y) {
  enum { BYTES_IN_CACHE = 8 << 10 };
  for (size_t done = p->y_pixel, piece = done; done < p->y_size; done += piece) {
    piece = qk_min(piece < BYTES_IN_CACHE ? done : piece, p->y_size - done);
    memcpy(qk_at(y, done), y, piece);
  }
}

static qkern_status run_parts(const void *plan, const qk_run *run) {
  const transposed_plan *p = plan;
  for (const qk_plan *part = p->head.parts; part; part = part->next_part) {
    QK_TRY(qk_run_plan(part, run));
    if (part == p->bias_only) repeat_first_pixel(p, run->y);
  }
  return QKERN_OK;
}

qkern_status qk_plan_conv_transpose(const qkern_context *context, const qk_operands *o,
                                    qk_plan **plan) {
  const qk_layer_step *step = o->params;
  const qkern_conv_transpose *t = step->layer;
  QK_TRY(qk_check_layer_tensors(o->x, o->y));
  qkern_tensor x = *o->x, y = *o->y;
  if (!qk_elements(&y)) return QKERN_OK;
  if (t->joined) {
    qk_joined_job job = joined_job(step, &x, &y);
    return qk_plan_joined(context, &job, plan);
  }
  transposed_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->head.run = run_parts;
  for (size_t i = phase_count(t); i-- > 0;) { /* the first has the most weights */
    qk_job job = phase_job(step, i, &x, &y);
    qk_plan *part = NULL;
    QK_TRY(qk_adopt(*plan, &part, qk_plan_job(context, &job, &part)));
    if (part) p->head.kernel = part->kernel, p->head.algorithm = part->algorithm;
  }
  if (!t->bias_only) return QKERN_OK;
  p->y_pixel = y.channels * qk_element_size(y.dtype);
  p->y_size = y.batch * y.height * y.width * p->y_pixel;
  x.batch = x.height = x.width = x.channels = y.batch = y.height = y.width = 1;
  qk_job job = qk_dense_job(t->bias_only, &x, &y);
  job.bounds = step->bounds;
  return qk_adopt(*plan, &p->bias_only, qk_plan_job(context, &job, &p->bias_only));
}

/* Its params are the layer. */
static qkern_status plan_whole(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  qkern_tensor expected;
  QK_TRY(qk_check_layer_tensors(o->x, o->y));
  QK_TRY(qkern_conv_transpose_shape(o->params, o->x, &expected));
  QK_TRY(qk_check_shape("y", o->y, &expected));
  qk_layer_step step = own_step(o->params);
  return qk_plan_conv_transpose(context, &(qk_operands){o->y, o->x, NULL, &step}, plan);
}

qkern_status qkern_conv_transpose_run(const qkern_context *context, const qkern_conv_transpose *t,
                                      const qkern_tensor *x, const qkern_tensor *y) {
  return qk_run_once(context, plan_whole, &(qk_operands){y, x, NULL, t});
}

qkern_status qkern_conv_transpose_prepare(const qkern_conv_transpose *t, const qkern_tensor *x,
                                          qkern_conv_info *info) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_conv_transpose_prepare(t, x, info));
  QK_TRY(qk_check_description("x", x));
  QK_REQUIRE(info, "info is NULL");
  qkern_tensor y = *x;
  QK_TRY(qkern_conv_transpose_shape(t, x, &y));
  QK_TRY(qk_check_description("the result", &y));
  qk_layer_step step = own_step(t);
  if (t->joined) {
    qk_joined_job joined = joined_job(&step, x, &y);
    return qk_conv_describe(&joined.job, info);
  }
  for (size_t i = phase_count(t); i-- > 0;) { /* the first has the most weights */
    qk_job job = phase_job(&step, i, x, &y);
    job.y.height = qk_max(1, job.y.height);
    job.y.width = qk_max(1, job.y.width);
    QK_TRY(qk_conv_describe(&job, info));
  }
  return QKERN_OK;
}
