#include "graph/compiled.h"

#include "core/float_mode.h"
#include "core/parallel.h"

/* ---- Creating ---- */

/* The caller's target may come from another folder's table, so only its name counts. If this folder
 * lacks it, one of its bases will do. */
static const qkern_target *own_target(const qk_compiled *compiled, const qkern_target *wanted) {
  const qkern_target *const *own;
  for (; wanted; wanted = wanted->base)
    for (own = compiled->targets; *own; own++)
      if (strcmp((*own)->name, wanted->name) == 0) return *own;
  for (own = compiled->targets; !qk_cpu_runs(*own);) own++; /* portable always runs */
  return *own;
}

static qkern_status plan_step(qk_instance *m, const qk_compiled_step *compiled) {
  qk_step step = {.tensor_count = compiled->tensor_count, .params = compiled->params};
  qk_place places[QK_MOST_OPERANDS];
  for (size_t i = 0; i < step.tensor_count; i++) {
    const qk_compiled_tensor *t = &compiled->tensors[i];
    const uint32_t *n = t->shape;
    step.tensors[i] =
        (qkern_tensor){NULL, n[0], n[1], n[2], n[3], t->dtype, t->scale, t->zero_point};
    places[i] = (qk_place){t->buffer, t->offset};
  }
  qk_layer_step params;
  if (compiled->layer >= 0) {
    params = *(const qk_layer_step *)step.params;
    params.layer = m->layers[compiled->layer];
    step.params = &params;
  }
  return qk_program_plan(&m->context, m->program, compiled->planner, &step, places, compiled->name);
}

static void do_nothing(void *argument, size_t index) { (void)argument, (void)index; }

/* Starting a thread allocates, which a run must not. */
static void start_threads(const qk_instance *m) {
  size_t workers = m->program->workers;
  if (workers > 1 && !m->context.parallel_for) qk_pool_run(do_nothing, NULL, workers);
}

static qkern_status fill(qk_instance *m) {
  const qk_compiled *c = m->compiled;
  for (size_t i = 0; i < c->layer_count; i++)
    QK_TRY(c->layers[i].kind->create(&m->context, c->layers[i].params, &m->layers[i]));
  QK_TRY(qk_program_create(&m->context, &c->step_count, &m->program));
  for (size_t i = 0; i < c->step_count; i++) QK_TRY(plan_step(m, &c->steps[i]));

  m->memory = qk_allocate(qk_add(c->arena_size, m->program->scratch_size));
  if (!m->memory) return qk_no_memory();
  m->buffers[QK_ARENA_BUFFER] = m->memory;
  m->buffers[QK_SCRATCH_BUFFER] = qk_at(m->memory, c->arena_size);
  void **constants = m->buffers + QK_FIRST_END_BUFFER + c->input_count + c->output_count;
  for (size_t i = 0; i < c->constant_count; i++) constants[i] = (void *)c->constants[i];
  start_threads(m);
  return QKERN_OK;
}

qkern_status qk_instance_create(const qkern_context *context, const qk_compiled *c,
                                qk_instance **instance) {
  QK_IN_DEFAULT_FLOAT_MODE(qk_instance_create(context, c, instance));
  QK_REQUIRE(instance, "model is NULL");
  *instance = NULL;
  size_t buffers = QK_FIRST_END_BUFFER + c->input_count + c->output_count + c->constant_count;
  size_t pointers = c->layer_count + buffers;
  qk_instance *m = qk_allocate(sizeof *m + pointers * sizeof(void *));
  if (!m) return qk_no_memory();
  *m = (qk_instance){.compiled = c, .layers = (void **)(m + 1)};
  m->buffers = m->layers + c->layer_count;
  for (size_t i = 0; i < pointers; i++) m->layers[i] = NULL;
  if (context) m->context = *context;
  m->context.target = own_target(c, m->context.target);
  if (!m->context.threads) m->context.threads = qkern_num_threads();

  qkern_status status = fill(m);
  if (status == QKERN_OK)
    *instance = m;
  else
    qk_instance_destroy(m);
  return status;
}

void qk_instance_destroy(qk_instance *m) {
  if (!m) return;
  qk_release(m->memory);
  if (m->program) qk_program_destroy(m->program);
  for (size_t i = 0; i < m->compiled->layer_count; i++)
    if (m->layers[i]) m->compiled->layers[i].kind->destroy(m->layers[i]);
  qk_release(m);
}

/* ---- Running ---- */

static bool overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
  return a_size && b_size &&
         ((uintptr_t)a - (uintptr_t)b < b_size || (uintptr_t)b - (uintptr_t)a < a_size);
}

/* Numbers are printed as unsigned, since the printf of most firmware has no %zu. */
static qkern_status take_ends(qk_instance *m, const void *const inputs[], void *const outputs[]) {
  const qk_compiled *c = m->compiled;
  QK_REQUIRE((inputs || !c->input_count) && (outputs || !c->output_count),
             "inputs or outputs is NULL");
  void **ends = m->buffers + QK_FIRST_END_BUFFER;
  for (size_t i = 0; i < c->input_count + c->output_count; i++) {
    bool is_output = i >= c->input_count;
    const char *side = is_output ? "output" : "input";
    unsigned index = (unsigned)(is_output ? i - c->input_count : i);
    ends[i] = is_output ? outputs[index] : (void *)inputs[index];
    QK_REQUIRE(ends[i] || !c->ends[i].size, "%s %u is NULL", side, index);
    QK_REQUIRE((uintptr_t)ends[i] % c->ends[i].element_size == 0,
               "%s %u is not aligned for its elements of %u bytes", side, index,
               (unsigned)c->ends[i].element_size);
    for (size_t other = 0; is_output && other < i; other++)
      QK_REQUIRE(!overlap(ends[i], c->ends[i].size, ends[other], c->ends[other].size),
                 "output %u overlaps an input or another output", index);
  }
  return QKERN_OK;
}

qkern_status qk_instance_run(qk_instance *m, const void *const inputs[], void *const outputs[]) {
  QK_REQUIRE(m, "model is NULL");
  QK_REQUIRE(!atomic_exchange(&m->is_running, 1),
             "the model is already running; create one for each thread");
  qkern_status status = take_ends(m, inputs, outputs);
  if (status == QKERN_OK)
    status = qk_program_run(&m->context, m->program, m->buffers, 0, m->program->count, NULL);
  atomic_store(&m->is_running, 0);
  return status;
}
