/* Resizing to the nearest pixel. It copies bytes, so it serves every type. */
#include "core/tensor.h"
#include "elementwise/pattern.h"
#include "spatial/resize.h"

enum { TASK_BYTES = 32 << 10 };

/* A task is some lines of y, which may belong to several images. */
typedef struct {
  qk_plan head;
  qk_picker picker;
  size_t height, lines, task_lines, x_line, x_image;
  size_t rows[]; /* the source of each row, and then the picker's tables */
} nearest_plan;

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  (void)scratch;
  const nearest_plan *p = plan;
  size_t first = task * p->task_lines, row = first % p->height;
  size_t size = p->picker.count * p->picker.unit;
  const char *image = qk_at(run->x, first / p->height * p->x_image), *before = NULL;
  char *y = qk_at(run->y, first * size);
  for (size_t left = qk_min(p->task_lines, p->lines - first); left--; y += size) {
    const char *x = image + p->rows[row] * p->x_line;
    if (x == before)
      memcpy(y, y - size, size);
    else
      qk_pick(&p->picker, before = x, y, 0, p->picker.count);
    if (++row == p->height) row = 0, image += p->x_image;
  }
}

static void find_sources(size_t *sources, const uint32_t *given, qk_resized_axis axis,
                         uint32_t flags) {
  double rounding = flags & QKERN_ALIGN_CORNERS ? 0.5 : 0;
  for (size_t i = 0; i < axis.size; i++)
    sources[i] = given ? given[i] : qk_pixel_at(&axis, qk_centre_in_x(&axis, i) + rounding);
}

/* For an image of y, while the picker's tables still hold the source of each column. */
static ptrdiff_t source_of(const void *plan, size_t pixel) {
  const nearest_plan *p = plan;
  size_t width = p->picker.count, column = p->rows[p->height + pixel % width];
  return (ptrdiff_t)(p->rows[pixel / width] * p->x_line + column * p->picker.unit);
}

qkern_status qk_plan_nearest(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_nearest_step *s = o->params;
  const qkern_tensor *x = o->x, *y = o->y;
  if (!qk_elements(y)) return QKERN_OK;
  size_t unit = y->channels * qk_element_size(y->dtype);
  size_t tables = qk_add(qk_mul(y->height, sizeof(size_t)), qk_picker_size(y->width, unit));
  nearest_plan *p = qk_new_plan(qk_add(sizeof *p, tables), plan);
  if (!p) return qk_no_memory();
  size_t *columns = p->rows + y->height;
  uint32_t flags = s->rule.flags;
  find_sources(p->rows, s->rows, qk_resize_axis(x->height, y->height, s->rule.row_step, flags),
               flags);
  find_sources(columns, s->columns, qk_resize_axis(x->width, y->width, s->rule.column_step, flags),
               flags);
  p->picker = (qk_picker){.count = y->width, .unit = unit};
  p->height = y->height, p->lines = y->batch * y->height;
  p->x_line = x->width * unit, p->x_image = x->height * p->x_line;
  double cycles = (double)p->lines * (20 + (double)(y->width * (unit + 2)) / 10);
  qk_repeats images = {.turns = y->batch,
                       .elements = y->height * y->width,
                       .unit = unit,
                       .x_step = (ptrdiff_t)p->x_image,
                       .source_of = source_of,
                       .subject = p,
                       .rival = QK_PICK,
                       .cycles = cycles};
  QK_TRY(qk_prefer_pattern(context, &images, plan));
  if ((*plan)->task) return QKERN_OK;

  p->picker = qk_make_picker(qk_target(context), columns, y->width, unit, x->width);
  p->head.kernel = p->picker.kernel;
  /* The lines that are copies of one another stay together. */
  size_t repeats = qk_min(8, qk_divide_up(y->height, x->height));
  p->task_lines = qk_round_up(qk_divide_up(TASK_BYTES, y->width * unit), repeats);
  qk_plan_workers(context, *plan, cycles);
  qk_plan_tasks(*plan, run_task, qk_divide_up(p->lines, p->task_lines), 0);
  return QKERN_OK;
}
