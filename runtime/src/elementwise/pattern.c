/* Turns are grouped into rows that fill whole vectors. Each vector of a row of y takes a pass of
 * the kernel for every vector of x that it draws on. */
#include "elementwise/pattern.h"

#include "core/axes.h"

enum {
  BLOCK = 16, /* of every kernel that shuffles */
  NO_CHOICE = 255,
  TASK_BYTES = 12 << 10, /* every pass goes over these, so they stay in the first cache */
  /* In cycles, roughly. */
  PASS_IN_A_ROW = 2,
  START_OF_A_PASS = 8,
  START_OF_A_TASK = 60,
  PLANNING_A_BYTE = 40,
};

typedef struct {
  qk_plan head;
  struct qk_pattern_args args; /* all but x, y and the rows */
  size_t turns, turn_size, group, task_turns, runs, rank;
  ptrdiff_t x_step;
  qk_axis outer[];
} pattern_plan;

/* ---- Running ---- */

bool qk_run_pattern(const qk_plan *plan, const void *x, void *y, size_t turns) {
  const pattern_plan *p = (const pattern_plan *)plan;
  if (!p || turns < p->group) return false;
  struct qk_pattern_args args = p->args;
  args.x = x, args.y = y, args.rows = turns / p->group;
  qk_call(plan->kernel, &args);
  if (args.rows * p->group == turns) return true;
  size_t last = turns - p->group; /* this row overlaps the one before */
  args.x += (ptrdiff_t)last * p->x_step, args.y += last * p->turn_size, args.rows = 1;
  qk_call(plan->kernel, &args);
  return true;
}

/* The last task of a run takes the rest too, so that no two threads merge into one row. */
static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  (void)scratch;
  const pattern_plan *p = plan;
  size_t part = qk_take_digit(&task, p->runs), first = part * p->task_turns;
  qk_axis at = qk_offsets_at(p->outer, p->rank, task);
  qk_run_pattern(plan, (const char *)run->x + at.x + (ptrdiff_t)first * p->x_step,
                 (char *)run->y + at.y + first * p->turn_size,
                 part + 1 < p->runs ? p->task_turns : p->turns - first);
}

/* ---- Planning ---- */

/* The source of each byte of a row of y. Those in x lie from `lowest` up to `end`. */
typedef struct {
  size_t size;
  ptrdiff_t lowest, end, sources[QK_LONGEST_PATTERN];
} row;

static void add_source(row *r, ptrdiff_t source, ptrdiff_t shift) {
  if (source != QK_FILLED) {
    source += shift;
    if (source < r->lowest) r->lowest = source;
    if (source >= r->end) r->end = source + 1;
  }
  r->sources[r->size++] = source;
}

/* Returns the turns in a row, or 0 if none fills a vector on both sides. */
static size_t fill_row(row *r, const qk_repeats *s) {
  r->size = 0, r->lowest = PTRDIFF_MAX, r->end = -PTRDIFF_MAX;
  for (size_t element = 0; element < s->elements; element++) {
    ptrdiff_t source = s->source_of(s->subject, element);
    for (size_t i = 0; i < s->unit; i++) add_source(r, source, (ptrdiff_t)i);
  }
  size_t group = 1;
  for (;
       r->end < r->lowest || r->end - r->lowest < BLOCK || (r->size % BLOCK && r->size < 8 * BLOCK);
       group *= 2) {
    if (2 * r->size > QK_LONGEST_PATTERN || 2 * group > s->turns) return 0;
    for (size_t i = 0, size = r->size; i < size; i++)
      add_source(r, r->sources[i], (ptrdiff_t)group * s->x_step);
  }
  return group;
}

/* Returns how many passes there are. With no `places`, it only counts them. */
static size_t find_passes(const row *r, const qk_repeats *s, ptrdiff_t *places, uint8_t *choices) {
  size_t count = 0;
  for (size_t next = 0; next < r->size; next += BLOCK) {
    size_t at = qk_min(next, r->size - BLOCK);
    const ptrdiff_t *sources = r->sources + at;
    bool merges = s->keeps;
    for (ptrdiff_t done = r->lowest;; merges = true, count++) {
      ptrdiff_t start = r->end;
      for (size_t i = 0; i < BLOCK; i++)
        if (sources[i] >= done && sources[i] < start) start = sources[i];
      if (start == r->end && merges) break;
      if (start > r->end - BLOCK) start = r->end - BLOCK;
      done = start + BLOCK;
      if (!places) continue;
      *places++ = start, *places++ = (ptrdiff_t)at, *places++ = merges;
      for (size_t i = 0; i < BLOCK; i++) {
        bool is_chosen = sources[i] >= start && sources[i] < done;
        choices[i] = is_chosen ? (uint8_t)(sources[i] - start) : NO_CHOICE;
        choices[BLOCK + i] = is_chosen ? 0 : merges ? 0xFF : s->fill;
      }
      choices += 2 * BLOCK;
    }
  }
  return count;
}

static qkern_status plan_row(const qkern_context *context, const qk_repeats *s,
                             const qk_kernel *kernel, row *r, qk_plan **plan) {
  size_t group = fill_row(r, s);
  if (!group) return QKERN_OK;
  size_t passes = find_passes(r, s, NULL, NULL), loops = qk_turns(s->outer, s->rank);
  size_t task_turns = TASK_BYTES / r->size * group, runs = qk_max(1, s->turns / task_turns);
  double cycles = (double)qk_divide_up(s->turns, group) * (double)passes * PASS_IN_A_ROW;
  cycles = (double)loops *
           (cycles + (double)runs * (double)(START_OF_A_TASK + passes * START_OF_A_PASS));
  if (cycles >= s->cycles && !qk_is_role_pinned(QK_PATTERN)) return QKERN_OK;

  size_t size = sizeof(pattern_plan) + s->rank * sizeof(qk_axis);
  size_t places = qk_reserve(&size, passes * 3 * sizeof(ptrdiff_t));
  size_t choices = qk_reserve(&size, passes * 2 * BLOCK);
  qk_plan *made = NULL;
  pattern_plan *p = qk_new_plan(size, &made);
  if (!p) return qk_no_memory();
  find_passes(r, s, qk_at(p, places), qk_at(p, choices));
  p->args = (struct qk_pattern_args){.x_stride = (ptrdiff_t)group * s->x_step,
                                     .y_stride = r->size,
                                     .passes = passes,
                                     .places = qk_at(p, places),
                                     .choices = qk_at(p, choices)};
  p->turns = s->turns, p->turn_size = r->size / group, p->x_step = s->x_step;
  p->group = group, p->task_turns = task_turns, p->runs = runs;
  for (; p->rank < s->rank; p->rank++) p->outer[p->rank] = s->outer[p->rank];
  made->kernel = kernel;
  qk_plan_workers(context, made, cycles);
  qk_plan_tasks(made, run_task, loops * runs, 0);
  qk_free_plan(*plan, false);
  *plan = made;
  return QKERN_OK;
}

qkern_status qk_prefer_pattern(const qkern_context *context, const qk_repeats *s, qk_plan **plan) {
  size_t turn_size = qk_mul(s->elements, s->unit);
  if (turn_size > QK_LONGEST_PATTERN || (s->rival && qk_is_role_pinned(s->rival))) return QKERN_OK;
  /* A public function plans on every call, so even finding out must be worth its time. */
  double least = (double)qk_turns(s->outer, s->rank) * (double)s->turns * (double)turn_size *
                 PASS_IN_A_ROW / BLOCK;
  least += (double)qk_max(turn_size, 8 * BLOCK) * PLANNING_A_BYTE;
  if (least >= s->cycles && !qk_is_role_pinned(QK_PATTERN)) return QKERN_OK;
  const qk_kernel *kernel = qk_best_kernel(qk_target(context), QK_PATTERN);
  if (!kernel) return QKERN_OK;
  row *r = qk_allocate(sizeof *r);
  if (!r) return qk_no_memory();
  qkern_status status = plan_row(context, s, kernel, r, plan);
  qk_release(r);
  return status;
}
