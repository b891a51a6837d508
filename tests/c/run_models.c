/* Calls compiled models as a user would, through their headers alone.
 *
 *   run_models TARGET THREADS NAME... <inputs >outputs
 *
 * models.inc includes the headers and defines MODELS. Link with --wrap for each function that is
 * counted below. For each model, standard error gets the bytes that it holds. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models.inc"

#define REQUIRE(condition)                                                            \
  do                                                                                  \
    if (!(condition)) {                                                               \
      fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, qkern_last_error()); \
      exit(1);                                                                        \
    }                                                                                 \
  while (0)

/* ---- Allocations ---- */

enum { MOST_BLOCKS = 10000 };
static _Atomic long allocations;
static long until_failure = -1;
static int is_creating;
static struct {
  void *memory;
  size_t size;
} blocks[MOST_BLOCKS]; /* those that creating a model has made, and nothing has freed */
static size_t block_count;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void __real_free(void *memory);
int __real_pthread_create(void *thread, const void *attributes, void *(*start)(void *), void *data);

void *__wrap_malloc(size_t size) {
  allocations++;
  if (!is_creating) return __real_malloc(size);
  if (until_failure-- == 0) return NULL;
  REQUIRE(block_count < MOST_BLOCKS);
  blocks[block_count].size = size;
  return blocks[block_count++].memory = __real_malloc(size);
}

void __wrap_free(void *memory) {
  for (size_t i = 0; i < block_count; i++)
    if (blocks[i].memory == memory) blocks[i] = blocks[--block_count];
  __real_free(memory);
}

void *__wrap_calloc(size_t count, size_t size) {
  allocations++;
  return __real_calloc(count, size);
}

int __wrap_pthread_create(void *thread, const void *attributes, void *(*start)(void *),
                          void *data) {
  allocations++;
  return __real_pthread_create(thread, attributes, start, data);
}

/* ---- Models ---- */

enum { MOST_ENDS = 32, CANARY = 0xA5 };

typedef struct {
  const char *name;
  qkern_status (*create)(const qkern_context *context, void **instance);
  qkern_status (*run)(void *instance, const void *const inputs[], void *const outputs[]);
  void (*destroy)(void *instance);
  size_t inputs, outputs, sizes[MOST_ENDS];
} model;

#define DEFINE(name, ...)                                                                         \
  static qkern_status create_of_##name(const qkern_context *context, void **instance) {           \
    name##_model *made;                                                                           \
    qkern_status status = name##_create(context, &made);                                          \
    *instance = made;                                                                             \
    return status;                                                                                \
  }                                                                                               \
  static qkern_status run_of_##name(void *m, const void *const inputs[], void *const outputs[]) { \
    return name##_run(m, inputs, outputs);                                                        \
  }                                                                                               \
  static void destroy_of_##name(void *m) { name##_destroy(m); }
MODELS(DEFINE)

#define ROW(name, inputs, outputs, ...) \
  {#name, create_of_##name, run_of_##name, destroy_of_##name, inputs, outputs, {__VA_ARGS__}},
static const model models[] = {MODELS(ROW)};

/* A sanitizer watches the bytes after a buffer better than a canary can. */
#ifdef SANITIZED
enum { MARGIN = 0 };
#else
enum { MARGIN = 256 };
#endif

static qkern_status create(const model *m, const qkern_context *context, void **instance) {
  is_creating = 1;
  qkern_status status = m->create(context, instance);
  is_creating = 0;
  return status;
}

static void fail_each_allocation(const model *m, const qkern_context *context) {
  for (long failing = 0;; failing++) {
    void *instance;
    until_failure = failing;
    qkern_status status = create(m, context, &instance);
    REQUIRE(status == QKERN_OK ? failing > 0 : status == QKERN_OUT_OF_MEMORY && !instance);
    m->destroy(instance);
    REQUIRE(block_count == 0);
    if (until_failure >= 0) break;
  }
  until_failure = -1;
}

static void call(const model *m, const qkern_context *context) {
  void *instance, *ends[MOST_ENDS];
  size_t count = m->inputs + m->outputs, held = 0;
  if (getenv("FAIL_ALLOCATIONS")) fail_each_allocation(m, context);
  REQUIRE(create(m, context, &instance) == QKERN_OK);
  for (size_t i = 0; i < block_count; i++) held += blocks[i].size;
  fprintf(stderr, "%s holds %lu\n", m->name, (unsigned long)held);
  for (size_t i = 0; i < count; i++) {
    REQUIRE(ends[i] = malloc(m->sizes[i] + MARGIN));
    memset(ends[i], CANARY, m->sizes[i] + MARGIN);
    if (i < m->inputs) REQUIRE(fread(ends[i], 1, m->sizes[i], stdin) == m->sizes[i]);
  }
  /* The second run finds what the first has left in the inputs and in the working memory. */
  for (int run = 0; run < 2; run++) {
    for (size_t i = m->inputs; i < count; i++) memset(ends[i], run, m->sizes[i]);
    long before = allocations;
    REQUIRE(m->run(instance, (const void *const *)ends, ends + m->inputs) == QKERN_OK);
    REQUIRE(allocations == before);
    for (size_t i = m->inputs; i < count; i++) fwrite(ends[i], 1, m->sizes[i], stdout);
  }
  for (size_t i = 0; i < count; i++) {
    for (size_t at = m->sizes[i]; at < m->sizes[i] + MARGIN; at++)
      REQUIRE(((unsigned char *)ends[i])[at] == CANARY);
    free(ends[i]);
  }
  m->destroy(instance);
}

int main(int argc, char **argv) {
  REQUIRE(argc > 3);
  qkern_context context = {.threads = (size_t)atoi(argv[2])};
  REQUIRE(qkern_find_target(argv[1], &context.target) == QKERN_OK);
  for (int i = 3; i < argc; i++)
    for (const model *m = models; m < models + sizeof models / sizeof *models; m++)
      if (strcmp(m->name, argv[i]) == 0) call(m, &context);
  return 0;
}
