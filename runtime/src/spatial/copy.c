/* Copies between strided arrays. The axis that is innermost in y (the rows) and the one that is
 * innermost in x (the columns) are cut into tiles, so that both sides are read in whole lines. */
#include "core/axes.h"
#include "core/tensor.h"
#include "elementwise/pattern.h"
#include "spatial/move.h"

enum {
  TILE_BYTES = 8192, /* a tile and its image fit the first cache together */
  WORD = 4
};

typedef struct {
  qk_plan head;
  const qk_kernel *words; /* transposes the whole blocks of a tile, if its elements are words */
  qk_axis rows, columns;
  size_t unit, x_extent; /* the bytes from x to the end of its last element */
  size_t tile_rows, tile_columns, row_tiles, column_tiles, rank;
  qk_axis outer[];
} copy_plan;

static void copy_elements(const copy_plan *p, const uint8_t *x, uint8_t *y, qk_axis along,
                          qk_axis across) {
  if (across.size > 4 * along.size) { /* fewer calls */
    qk_axis longer = across;
    across = along, along = longer;
  }
  for (ptrdiff_t i = 0; i < (ptrdiff_t)across.size; i++)
    qk_copy_rows(p->head.kernel, (struct qk_copy_rows_args){x + i * across.x, y + i * across.y,
                                                            along.size, p->unit, along.x, along.y});
}

static void copy_tile(const void *plan, const qk_run *run, size_t index, void *scratch) {
  (void)scratch;
  const copy_plan *p = plan;
  size_t row = index % p->row_tiles * p->tile_rows, rest = index / p->row_tiles;
  size_t column = rest % p->column_tiles * p->tile_columns;
  qk_axis at = qk_offsets_at(p->outer, p->rank, rest / p->column_tiles);
  at.x += (ptrdiff_t)row * p->rows.x + (ptrdiff_t)column * p->columns.x;
  at.y += (ptrdiff_t)row * p->rows.y + (ptrdiff_t)column * p->columns.y;
  const uint8_t *x = (const uint8_t *)run->x + at.x;
  uint8_t *y = (uint8_t *)run->y + at.y;
  qk_axis along = p->rows, across = p->columns;
  along.size = qk_min(p->tile_rows, along.size - row);
  across.size = qk_min(p->tile_columns, across.size - column);
  if (p->head.kernel->role == QK_TRANSPOSE) {
    size_t y_room = along.size == (size_t)across.y ? along.size * across.size : 0;
    qk_transpose(p->head.kernel,
                 &(qk_transposition){x, y, along.size, across.size, (size_t)along.x,
                                     (size_t)across.y, p->x_extent - (size_t)at.x, y_room});
    return;
  }
  if (p->words && along.size >= p->words->mr && across.size >= p->words->nr) {
    qk_axis whole = along, rest = across;
    whole.size -= along.size % p->words->mr, rest.size %= p->words->nr;
    size_t columns = across.size - rest.size;
    qk_call(p->words, &(struct qk_transpose_words_args){x, y, whole.size, columns, along.x,
                                                        (size_t)across.y});
    if (rest.size)
      copy_elements(p, x + columns * WORD, y + (ptrdiff_t)columns * across.y, whole, rest);
    if (!(along.size -= whole.size)) return;
    x += (ptrdiff_t)whole.size * along.x, y += whole.size * WORD;
  }
  copy_elements(p, x, y, along, across);
}

static size_t magnitude(ptrdiff_t stride) { return (size_t)(stride < 0 ? -stride : stride); }

static void choose_axes(copy_plan *p, const qk_copy_step *s) {
  p->rows = p->columns = (qk_axis){1, 0, 0, 0};
  p->x_extent = p->unit = s->unit;
  size_t nearest = 0;
  for (size_t i = 0; i < s->rank; i++) {
    const qk_axis *axis = &s->axes[i];
    if (axis->x > 0) p->x_extent += (axis->size - 1) * (size_t)axis->x;
    if (i + 1 < s->rank && magnitude(axis->x) <= magnitude(s->axes[nearest].x)) nearest = i;
  }
  for (size_t i = 0; i < s->rank; i++)
    *(i + 1 == s->rank ? &p->rows : i == nearest ? &p->columns : &p->outer[p->rank++]) = s->axes[i];
}

static ptrdiff_t source_of(const void *inner, size_t element) {
  const qk_copy_step *s = inner;
  return qk_offsets_at(s->axes, s->rank, element).x;
}

static double cycles_in_tiles(const copy_plan *p) {
  double tile = (double)(p->tile_rows * qk_min(p->tile_columns, p->columns.size));
  if (p->head.kernel->role == QK_TRANSPOSE) {
    size_t blocks = qk_divide_up(p->tile_rows, QK_TRANSPOSE_BLOCK) * p->tile_columns;
    tile = (double)blocks * 3;
  } else {
    tile *= p->words ? 0.7 : 2 + (double)p->unit / 32;
  }
  return (double)p->head.tasks * (100 + tile);
}

/* Of the axes with only a short, dense piece of y inside them, the longest repeats a pattern. */
static qkern_status prefer_pattern(const qkern_context *context, const qk_copy_step *s,
                                   qk_plan **plan) {
  qk_copy_step inner = *s;
  qk_repeats best = {.unit = s->unit,
                     .source_of = source_of,
                     .subject = &inner,
                     .outer = s->axes,
                     .rival = (*plan)->kernel->role,
                     .cycles = cycles_in_tiles((copy_plan *)*plan)};
  for (size_t i = s->rank, size = s->unit; i-- > 0; size *= s->axes[i].size) {
    if (s->axes[i].y != (ptrdiff_t)size || size > QK_LONGEST_PATTERN) break;
    if (s->axes[i].size <= best.turns) continue;
    best.turns = s->axes[i].size, best.x_step = s->axes[i].x;
    best.elements = size / s->unit, best.rank = i;
    inner.axes = s->axes + i + 1, inner.rank = s->rank - i - 1;
  }
  return best.turns ? qk_prefer_pattern(context, &best, plan) : QKERN_OK;
}

qkern_status qk_plan_copy(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qk_copy_step *s = o->params;
  size_t bytes = qk_turns(s->axes, s->rank) * s->unit;
  if (!bytes) return QKERN_OK;
  copy_plan *p = qk_new_plan(sizeof *p + s->rank * sizeof *p->outer, plan);
  if (!p) return qk_no_memory();
  choose_axes(p, s);
  bool transposes = s->unit == 1 && p->rows.y == 1 && p->columns.x == 1 && p->rows.x > 0;
  p->head.kernel = qk_best_kernel(qk_target(context), transposes ? QK_TRANSPOSE : QK_COPY_ROWS);
  if (s->unit == WORD && p->rows.y == WORD && p->columns.x == WORD && p->columns.y > 0) {
    p->words = qk_best_kernel(qk_target(context), QK_FLOAT_TRANSPOSE);
    if (p->rows.size < p->words->mr || p->columns.size < p->words->nr) p->words = NULL;
  }

  size_t height = p->rows.size, width = p->columns.size, cells = TILE_BYTES / s->unit;
  size_t rows = qk_even_part(height, qk_max(64, cells / width));
  p->tile_rows = qk_min(height, qk_round_up(rows, QK_TRANSPOSE_BLOCK));
  p->tile_columns = qk_round_up(qk_even_part(width, cells / p->tile_rows), QK_TRANSPOSE_BLOCK);
  p->row_tiles = qk_divide_up(height, p->tile_rows);
  p->column_tiles = qk_divide_up(width, p->tile_columns);
  qk_plan_workers(context, *plan, (double)bytes / 6);
  qk_plan_tasks(*plan, copy_tile, qk_turns(p->outer, p->rank) * p->row_tiles * p->column_tiles, 0);
  return prefer_pattern(context, s, plan);
}

static qkern_status plan_transpose(const qkern_context *context, const qk_operands *o,
                                   qk_plan **plan) {
  const qkern_tensor *x = o->x;
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_codes("y", o->y));
  QK_REQUIRE(o->y->dtype == x->dtype, "y must have the dtype of x");
  qkern_tensor expected = *x;
  expected.height = x->width, expected.width = x->height;
  QK_TRY(qk_check_shape("y", o->y, &expected));
  if (!qk_elements(x)) return QKERN_OK;
  ptrdiff_t unit = (ptrdiff_t)x->channels, x_row = (ptrdiff_t)x->width * unit;
  ptrdiff_t y_row = (ptrdiff_t)x->height * unit, image = (ptrdiff_t)x->height * x_row;
  const qk_axis axes[] = {
      {x->batch, image, image, 0}, {x->width, y_row, unit, 0}, {x->height, unit, x_row, 0}};
  qk_copy_step step = {axes, 3, x->channels};
  return qk_plan_copy(context, &(qk_operands){.params = &step}, plan);
}

qkern_status qkern_transpose(const qkern_context *context, const qkern_tensor *x,
                             const qkern_tensor *y) {
  return qk_run_once(context, plan_transpose, &(qk_operands){y, x, NULL, NULL});
}
