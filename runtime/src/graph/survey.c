#include "graph/survey.h"

#include <stdlib.h>

#include "conv/conv.h"

#ifdef QKERN_FOR_PYTHON

#define COUNT(array) (sizeof array / sizeof *array)

/* ---- Described targets ---- */

#define DECLARE(name) extern const qk_algorithm qk_##name##_algorithm;
QK_EACH_ALGORITHM(DECLARE)

static const qk_algorithm *algorithm_named(const char *wanted) {
#define MATCH(name) \
  if (strcmp(wanted, #name) == 0) return &qk_##name##_algorithm;
  QK_EACH_ALGORITHM(MATCH)
#undef MATCH
  return NULL;
}

static qk_role role_named(const char *wanted) {
#define MATCH(role) \
  if (strcmp(wanted, #role) == 0) return role;
  QK_EACH_ROLE(MATCH)
#undef MATCH
  return NULL;
}

typedef struct {
  qkern_target head;
  const qk_algorithm *algorithms[QK_MAX_ALGORITHMS + 1];
  qk_kernel kernels[];
} described_target;

qkern_status qk_described_target_create(const qkern_context *context,
                                        const qk_described_target_params *p,
                                        qkern_target **target) {
  (void)context;
  _Static_assert(QK_MAX_ALGORITHMS <= COUNT(p->algorithms), "there is room for each algorithm");
  described_target *t = calloc(1, sizeof *t + (size_t)p->kernel_count * sizeof(qk_kernel));
  if (!t) return qk_no_memory();
  t->head = (qkern_target){.name = "described",
                           .kernels = t->kernels,
                           .kernel_count = (size_t)p->kernel_count,
                           .algorithms = t->algorithms,
                           .base = p->base,
                           .rates = {p->winograd_rate, p->direct_rate}};
  for (size_t i = 0; i < QK_MAX_ALGORITHMS; i++)
    t->algorithms[i] = algorithm_named(p->algorithms[i]);
  for (size_t i = 0; i < p->kernel_count; i++) {
    const qk_described_kernel *from = &p->kernels[i];
    qk_kernel *to = &t->kernels[i];
    memcpy(to->name, from->name, sizeof to->name);
    memcpy(to->algorithm, from->algorithm, sizeof to->algorithm);
    to->role = role_named(from->role);
    to->mr = from->mr, to->nr = from->nr, to->kr = from->kr;
    to->traits = from->traits;
  }
  *target = &t->head;
  return QKERN_OK;
}

void qk_described_target_destroy(qkern_target *target) { free(target); }

/* ---- Watching ---- */

_Thread_local void (*qk_observer)(qk_event event, const void *subject, size_t size);

/* The newest comes first. Planning soon releases what it does not keep, so searches are short. */
typedef struct allocation {
  const void *memory;
  size_t size;
  struct allocation *next;
} allocation;

static _Thread_local struct watching {
  qk_survey *survey;
  allocation *allocations;
  bool missed_something;
} watching;

static bool note_use(qk_survey *survey, const char *name) {
  for (size_t i = 0; i < survey->name_count; i++)
    if (survey->names[i] == name) return true;
  if (survey->name_count == COUNT(survey->names)) return false;
  survey->names[survey->name_count++] = name;
  return true;
}

static bool note_allocation(const void *memory, size_t size) {
  allocation *note = malloc(sizeof *note);
  if (!note) return false;
  *note = (allocation){memory, size, watching.allocations};
  watching.allocations = note;
  watching.survey->bytes += size + QK_WIDEST_VECTOR; /* with what aligning it takes */
  memset((void *)memory, 0, size); /* so that note_kept finds no pointer from its past */
  return true;
}

static void forget(allocation **link) {
  allocation *note = *link;
  *link = note->next;
  free(note);
}

static void note_release(const void *memory) {
  allocation **link = &watching.allocations;
  while (*link && (*link)->memory != memory) link = &(*link)->next;
  if (!*link) return; /* it is older than the survey */
  watching.survey->bytes -= (*link)->size + QK_WIDEST_VECTOR;
  forget(link);
}

static void observe(qk_event event, const void *subject, size_t size) {
  if (event == QK_USES) watching.missed_something |= !note_use(watching.survey, subject);
  if (event == QK_ALLOCATES) watching.missed_something |= !note_allocation(subject, size);
  if (event == QK_RELEASES) note_release(subject);
}

/* A run asks for no kernel, so it can reach only those that its plans and packed weights point to.
 * The rest were only compared. Like a conservative garbage collector, this takes any word that
 * holds a kernel's address for a pointer, so it needs to know no plan's struct. */
static void note_kept(qk_survey *survey, const allocation *note) {
  _Static_assert(offsetof(qk_kernel, name) == 0, "a kernel lies where its name does");
  uintptr_t lowest = UINTPTR_MAX, highest = 0;
  for (size_t i = 0; i < survey->name_count; i++) {
    uintptr_t address = (uintptr_t)survey->names[i];
    lowest = address < lowest ? address : lowest, highest = address > highest ? address : highest;
  }
  for (size_t at = 0; at + sizeof(uintptr_t) <= note->size; at += sizeof(uintptr_t)) {
    uintptr_t word;
    memcpy(&word, qk_at(note->memory, at), sizeof word);
    for (size_t i = 0; word >= lowest && word <= highest && i < survey->name_count; i++)
      survey->is_kept[i] |= word == (uintptr_t)survey->names[i];
  }
}

qkern_status qk_survey_start(qk_survey *survey) {
  QK_REQUIRE(!qk_observer, "this thread already has a survey");
  watching = (struct watching){survey, NULL, false};
  qk_observer = observe;
  return QKERN_OK;
}

qkern_status qk_survey_stop(void) {
  qk_observer = NULL;
  for (; watching.allocations; forget(&watching.allocations))
    note_kept(watching.survey, watching.allocations);
  return watching.missed_something ? qk_no_memory() : QKERN_OK;
}

#endif
