/* The result is cut into pieces that are contiguous. An input that is broadcast within a piece is
 * spelled out in a small buffer, which serves again for as long as the pieces repeat it. */
#include "elementwise/map.h"

#include "elementwise/pattern.h"

enum { BUFFER_SIZE = 8 << 10, TASKS_PER_WORKER = 4, FILLED_SINGLY = 32, LAST = QK_MAP_RANK - 1 };

/* How every elementwise kernel's arguments start, with as many inputs as it has. */
typedef struct {
  size_t size;
  void *y;
  const void *inputs[QK_MAP_INPUTS];
} args_head;

void qk_map_run(const qk_map_job *job, size_t size, void *y, const void *const *inputs) {
  args_head head = {qk_max(size, job->kernel->block), y, {NULL}};
  uint32_t padded[1 + QK_MAP_INPUTS][QK_MAP_LARGEST_BLOCK];
  bool is_short = size < head.size;
  for (size_t i = 0; i < job->input_count; i++) {
    head.inputs[i] = is_short ? padded[1 + i] : inputs[i];
    if (!is_short) continue;
    memset(padded[1 + i], 0, head.size * job->inputs[i].element_size);
    memcpy(padded[1 + i], inputs[i], size * job->inputs[i].element_size);
  }
  if (is_short) head.y = padded[0];

  _Alignas(void *) char args[QK_MAP_LARGEST_ARGS];
  memcpy(args, job->args, job->args_size);
  memcpy(args, &head, sizeof head - (QK_MAP_INPUTS - job->input_count) * sizeof(void *));
  qk_call_exactly(job->kernel, job->stand_in, args);
  if (is_short) memcpy(y, padded[0], size * job->y.element_size);
}

void qk_map_to_codes(const qk_kernel *kernel, const void *args, size_t args_size,
                     size_t x_element_size) {
  args_head head;
  memcpy(&head, args, sizeof head - (QK_MAP_INPUTS - 1) * sizeof(void *));
  if (head.size >= kernel->block) { /* filling in a job takes as long as a few blocks do */
    qk_call(kernel, args);
    return;
  }
  qk_map_job job = {.kernel = kernel, .args = args, .args_size = args_size, .input_count = 1};
  job.y.element_size = 1, job.inputs[0].element_size = x_element_size;
  qk_map_run(&job, head.size, head.y, head.inputs);
}

typedef struct {
  qk_plan head;
  qk_map_job job;
  _Alignas(void *) char args[QK_MAP_LARGEST_ARGS];
  size_t shape[QK_MAP_RANK];
  size_t strides[QK_MAP_INPUTS][QK_MAP_RANK]; /* in bytes; 0 repeats */
  size_t inner[QK_MAP_RANK];                  /* elements of the result in one index */
  size_t cut, step;                           /* a piece is `step` indices of dimension `cut` */
  size_t pieces, task_pieces;
  bool buffered[QK_MAP_INPUTS];
  bool goes_down; /* the next piece is the same indices of `cut`, since the buffers then stay */
  const qk_plan *patterns[QK_MAP_INPUTS][LAST]; /* that spell out a dimension, or NULL */
} map_plan;

/* The ends of rows are gathered into whole blocks. */
static void map_ends(const qk_map_job *job, qk_rows_in_place r, size_t start) {
  uint8_t gathered[3][8 * QK_MAP_LARGEST_BLOCK];
  size_t size = r.size - start, most = sizeof *gathered / size;
  for (size_t first = 0; first < r.rows; first += most) {
    size_t rows = qk_min(most, r.rows - first);
    uint8_t *y = r.y + first * r.y_stride + start;
    for (size_t i = 0; i < rows; i++) memcpy(gathered[0] + i * size, y + i * r.y_stride, size);
    for (size_t i = 0; job->input_count > 1 && i < rows; i++)
      memcpy(gathered[1] + i * size, r.other + (first + i) * r.other_stride + start, size);
    qk_map_run(job, rows * size, gathered[2], (const void *[]){gathered[0], gathered[1]});
    for (size_t i = 0; i < rows; i++) memcpy(y + i * r.y_stride, gathered[2] + i * size, size);
  }
}

/* A kernel's last block would step back over codes that it has replaced, so it gets whole blocks.
 */
void qk_map_in_place(const qk_plan *plan, qk_rows_in_place r) {
  const qk_map_job *job = &((const map_plan *)plan)->job;
  size_t whole = r.size - r.size % job->kernel->block;
  union {
    args_head head;
    char bytes[QK_MAP_LARGEST_ARGS];
  } args;
  memcpy(&args, job->args, sizeof args);
  args.head.size = whole;
  for (size_t row = 0; whole && row < r.rows; row++) {
    args.head.inputs[0] = args.head.y = r.y + row * r.y_stride;
    if (job->input_count > 1) args.head.inputs[1] = r.other + row * r.other_stride;
    qk_call(job->kernel, &args);
  }
  if (whole < r.size) map_ends(job, r, whole);
}

/* Heads a worker's scratch, and says what its buffers hold. */
typedef struct {
  const char *source;
  size_t count;
} buffer_contents;
_Static_assert(QK_MAP_INPUTS * sizeof(buffer_contents) <= QK_WIDEST_VECTOR, "this much is zeroed");

/* Joins neighbouring dimensions that every input treats alike. */
static void join_dimensions(map_plan *p) {
  const qk_map_job *job = &p->job;
  size_t at = QK_MAP_RANK, sizes[QK_MAP_INPUTS], elements = 1;
  for (size_t i = 0; i < job->input_count; i++) sizes[i] = job->inputs[i].element_size;
  for (size_t d = QK_MAP_RANK; d-- > 0;) {
    if (job->y.shape[d] == 1) continue;
    bool joins = at < QK_MAP_RANK;
    for (size_t i = 0; joins && i < job->input_count; i++)
      joins = (job->inputs[i].shape[d] == 1) == (p->strides[i][at] == 0);
    if (!joins) p->shape[--at] = 1;
    p->shape[at] *= job->y.shape[d];
    for (size_t i = 0; i < job->input_count; i++) {
      if (!joins && job->inputs[i].shape[d] > 1) p->strides[i][at] = sizes[i];
      sizes[i] *= job->inputs[i].shape[d];
    }
  }
  while (at > 0) p->shape[--at] = 1;
  for (size_t d = QK_MAP_RANK; d-- > 0; elements *= p->shape[d]) p->inner[d] = elements;
}

static bool repeats_from(const map_plan *p, size_t input, size_t dimension) {
  for (size_t d = dimension; d < QK_MAP_RANK; d++)
    if (p->shape[d] > 1 && p->strides[input][d] == 0) return true;
  return false;
}

/* Writes out `count` indices of dimension d. */
static void spell_out(const map_plan *p, size_t input, size_t d, size_t count, const char *from,
                      char *to) {
  size_t element_size = p->job.inputs[input].element_size, stride = p->strides[input][d];
  size_t size = p->inner[d] * element_size, total = count * size;
  if (d < LAST) {
    if (qk_run_pattern(p->patterns[input][d], from, to, count)) return;
    for (size_t i = 0; i < (stride ? count : 1); i++)
      spell_out(p, input, d + 1, p->shape[d + 1], from + i * stride, to + i * size);
    if (!stride) qk_repeat(to, size, total);
  } else if (stride) {
    memcpy(to, from, total);
  } else if (element_size == 1) {
    memset(to, *from, total);
  } else {
    uint32_t element;
    memcpy(&element, from, 4);
    for (size_t i = 0; i < qk_min(count, FILLED_SINGLY); i++) memcpy(to + 4 * i, &element, 4);
    qk_repeat(to, 4 * FILLED_SINGLY, total);
  }
}

static void run_piece(const map_plan *p, const qk_run *run, size_t piece, void *scratch) {
  const qk_map_job *job = &p->job;
  size_t across = qk_divide_up(p->shape[p->cut], p->step), down = p->pieces / across;
  size_t outer = p->goes_down ? piece % down : piece / across;
  size_t first = (p->goes_down ? piece / down : piece % across) * p->step;
  size_t count = qk_min(p->step, p->shape[p->cut] - first);
  const void *inputs[QK_MAP_INPUTS];
  for (size_t i = 0; i < job->input_count; i++) {
    const void *data = job->inputs[i].constant ? job->inputs[i].constant : i ? run->other : run->x;
    const char *source = qk_at(data, first * p->strides[i][p->cut]);
    for (size_t d = p->cut, rest = outer; rest && d-- > 0; rest /= p->shape[d])
      source += rest % p->shape[d] * p->strides[i][d];
    inputs[i] = source;
    if (!p->buffered[i]) continue;
    buffer_contents *held = (buffer_contents *)scratch + i;
    char *buffer = qk_at(scratch, QK_WIDEST_VECTOR + i * BUFFER_SIZE);
    if (held->source != source || held->count < count) {
      spell_out(p, i, p->cut, count, source, buffer);
      *held = (buffer_contents){source, count};
    }
    inputs[i] = buffer;
  }
  size_t start = (outer * p->shape[p->cut] + first) * p->inner[p->cut];
  qk_map_run(job, count * p->inner[p->cut], qk_at(run->y, start * job->y.element_size), inputs);
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const map_plan *p = plan;
  size_t end = qk_min(p->pieces, (task + 1) * p->task_pieces);
  for (size_t piece = task * p->task_pieces; piece < end; piece++)
    run_piece(p, run, piece, scratch);
}

typedef struct {
  const map_plan *plan;
  size_t input;
} map_input;

static ptrdiff_t source_of(const void *subject, size_t element) {
  const map_input *in = subject;
  size_t source = 0;
  for (size_t d = LAST; element; d--)
    source += qk_take_digit(&element, in->plan->shape[d]) * in->plan->strides[in->input][d];
  return (ptrdiff_t)source;
}

/* For the outermost dimension along which the input moves, if a pattern spells it out faster. */
static qkern_status prefer_pattern(const qkern_context *context, map_plan *p, size_t input) {
  qk_plan *pattern = NULL;
  for (size_t d = 0; d < LAST && !pattern; d++) {
    if (!p->strides[input][d] || !repeats_from(p, input, d)) continue;
    size_t elements = p->shape[0] * p->inner[0], unit = p->job.inputs[input].element_size;
    size_t turns = qk_min(p->shape[d], BUFFER_SIZE / unit / p->inner[d]);
    if (!turns) continue;
    qk_repeats repeats = {.turns = turns,
                          .elements = p->inner[d],
                          .unit = unit,
                          .x_step = (ptrdiff_t)p->strides[input][d],
                          .source_of = source_of,
                          .subject = &(map_input){p, input},
                          .outer = &(qk_axis){.size = elements / p->inner[d] / turns},
                          .rank = 1,
                          .cycles = (double)(elements / p->shape[LAST]) *
                                    (25 + (double)(p->shape[LAST] * unit) / 16)};
    QK_TRY(
        qk_adopt_alternative(&p->head, &pattern, qk_prefer_pattern(context, &repeats, &pattern)));
    p->patterns[input][d] = pattern;
  }
  return QKERN_OK;
}

qkern_status qk_plan_map(const qkern_context *context, const qk_map_job *job, qk_plan **plan) {
  map_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) {
    qk_release(job->owned);
    return qk_no_memory();
  }
  p->head.owned = job->owned;
  p->head.kernel = job->kernel;
  p->job = *job;
  p->job.args = memcpy(p->args, job->args, job->args_size);
  for (size_t d = 0; d < QK_MAP_RANK; d++)
    if (job->y.shape[d] == 0) return QKERN_OK; /* with no tasks */
  join_dimensions(p);
  size_t elements = p->shape[0] * p->inner[0];
  size_t workers = qk_plan_workers(context, *plan, job->cycles * (double)elements);
  size_t tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;

  size_t most = qk_divide_up(elements, tasks), scratch_size = 0;
  for (size_t i = 0; i < job->input_count; i++)
    if (repeats_from(p, i, 0)) most = qk_min(most, BUFFER_SIZE / job->inputs[i].element_size);
  while (p->inner[p->cut] > most) p->cut++;
  size_t length = p->shape[p->cut];
  p->step = most / p->inner[p->cut];
  if (p->cut == LAST) p->step = qk_round_up(p->step, QK_MAP_LARGEST_BLOCK); /* whole cache lines */
  p->pieces = elements / p->inner[p->cut] / length * qk_divide_up(length, p->step);
  p->task_pieces = qk_divide_up(p->pieces, tasks);
  bool buffers_stay = true;
  for (size_t i = 0; i < job->input_count; i++) {
    if (!(p->buffered[i] = repeats_from(p, i, p->cut))) continue;
    scratch_size = QK_WIDEST_VECTOR + (i + 1) * BUFFER_SIZE;
    buffers_stay &= p->cut && !p->strides[i][p->cut - 1] && p->strides[i][p->cut];
  }
  p->goes_down = scratch_size && buffers_stay;
  qk_plan_tasks(*plan, run_task, qk_divide_up(p->pieces, p->task_pieces), scratch_size);
  return QKERN_OK;
}

qkern_status qk_plan_broadcast(const qkern_context *context, const qk_map_job *job,
                               qk_plan **plan) {
  QK_TRY(qk_plan_map(context, job, plan));
  for (size_t i = 0; (*plan)->tasks && i < job->input_count; i++)
    QK_TRY(prefer_pattern(context, (map_plan *)*plan, i));
  return QKERN_OK;
}

qk_elementwise qk_elementwise_of(const qk_operands *o, const qkern_bounds *bounds,
                                 uint8_t (*code_of)(const qkern_tensor *y, float value)) {
  const qkern_tensor *a = o->x, *b = o->other ? o->other : a, *y = o->y;
  int32_t flip = qk_flip(qk_is_code(y->dtype) ? y->dtype : a->dtype);
  return (qk_elementwise){.a = {a->scale, a->zero_point},
                          .b = {b->scale, b->zero_point},
                          .y = {y->scale, y->zero_point},
                          .min = (bounds ? code_of(y, bounds->min) : 0) - flip,
                          .max = (bounds ? code_of(y, bounds->max) : 255) - flip,
                          .is_int8 = flip};
}
