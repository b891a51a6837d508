/* What nearest and bilinear resizing share: where pixels lie, and picking them from a line. */
#ifndef QK_RESIZE_H
#define QK_RESIZE_H

#include "core/plan.h"
#include "core/steps.h"

/* Their params are a qk_nearest_step and a qkern_resize_params. */
qk_planner qk_plan_nearest, qk_plan_bilinear;

typedef struct qk_resized_axis {
  size_t old, size;      /* its pixels in x and in y */
  size_t x_span, y_span; /* the distances that stand for each other */
  float step;            /* from one pixel of y to the next, in x */
  float offset;          /* of a pixel's centre from its index: 0 or 1/2 */
} qk_resized_axis;

static inline qk_resized_axis qk_resize_axis(size_t old, size_t size, float step, uint32_t flags) {
  bool aligns = flags & QKERN_ALIGN_CORNERS;
  size_t less = aligns && size > 1, x_span = old - less, y_span = size - less;
  if (aligns || step == 0) step = (float)x_span / (float)y_span;
  return (qk_resized_axis){old, size, x_span, y_span, step, flags & QKERN_HALF_PIXEL ? 0.5f : 0};
}

static inline float qk_centre_in_x(const qk_resized_axis *axis, size_t index) {
  return ((float)index + axis->offset) * axis->step;
}

/* Rounds down, to a pixel that exists. */
static inline size_t qk_pixel_at(const qk_resized_axis *axis, double position) {
  return position <= 0 ? 0 : position < (double)(axis->old - 1) ? (size_t)position : axis->old - 1;
}

/* Makes a line of `count` pixels, each a copy of one in another line. */
typedef struct qk_picker {
  const qk_kernel *kernel;
  size_t count, unit;
  size_t *offsets;
  uint8_t *choices; /* NULL unless the kernel shuffles */
} qk_picker;

enum { QK_PICKED_TOGETHER = 16 }; /* the bytes in a block of every kernel that shuffles */

/* The bytes that a picker's tables take. They start with a size_t for each pixel. */
size_t qk_picker_size(size_t count, size_t unit);
/* `tables` holds the index of each pixel's source, among `sources`, and is taken over. */
qk_picker qk_make_picker(const qkern_target *target, size_t *tables, size_t count, size_t unit,
                         size_t sources);
/* The pixels from `first` go to y. With a smaller unit than QK_PICKED_TOGETHER, `first` must be a
 * multiple of that. */
void qk_pick(const qk_picker *picker, const void *x, void *y, size_t first, size_t count);

#endif
