/* Usage: exercise fuzz|starve|threads FIRST_SEED COUNT
 *
 * fuzz     good and bad arguments; every target that runs here must give the same bytes
 * starve   each allocation in turn fails
 * threads  the pool, and layers shared between threads
 *
 * It defines qk_allocate and qk_release, so a static library's own src/memory.c is not linked. */
#define _POSIX_C_SOURCE 200809L
#include "exercise.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TARGETS = 16, MAX_OPERATIONS = 32, LARGEST_BLOCK = 1 << 28 };

static atomic_long live_blocks, allocations_left = -1;
static char where[128];

static void require(bool condition, const char *complaint) {
  if (condition) return;
  fprintf(stderr, "%s: %s (last error: %s)\n", where, complaint, qkern_last_error());
  exit(1);
}

void *qk_allocate(size_t size) {
  void *block;
  if (allocations_left-- == 0 || size > LARGEST_BLOCK || posix_memalign(&block, 64, size))
    return NULL;
  live_blocks++;
  return memset(block, 0xA5, size);
}

void qk_release(void *block) {
  live_blocks -= block != NULL;
  free(block);
}

static uint64_t next(trial *t) {
  uint64_t z = t->random += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

size_t pick(trial *t, size_t low, size_t high) { return low + next(t) % (high - low + 1); }
bool misbehave(trial *t) { return t->hostile && pick(t, 0, 24) == 0; }

void *random_bytes(trial *t, size_t size) {
  uint8_t *bytes = malloc(size);
  require((bytes || !size) && t->buffer_count < 64, "the trial has no room");
  for (size_t i = 0; i < size; i += 8)
    memcpy(bytes + i, &(uint64_t){next(t)}, size - i < 8 ? size - i : 8);
  return t->buffers[t->buffer_count++] = bytes;
}

bool ok(trial *t, qkern_status status) {
  if (status == QKERN_OK) return true;
  require(status > QKERN_OK && status <= QKERN_UNSUPPORTED, "an unknown status");
  require(*qkern_last_error(), "a failure without a message");
  if (t->failure != QKERN_OUT_OF_MEMORY) t->failure = status;
  return false;
}

void record(trial *t, const void *data, size_t size) {
  t->results++;
  for (size_t i = 0; i < size; i++) t->digest = (t->digest ^ ((uint8_t *)data)[i]) * 0x100000001B3;
}

static trial perform(const operation *operation, trial t) {
  snprintf(where, sizeof where, "%s, seed %llu, %s", operation->name, (unsigned long long)t.random,
           qkern_target_name(t.context.target));
  if (getenv("EXERCISE_VERBOSE")) fprintf(stderr, "%s\n", where);
  operation->run(&t);
  while (t.buffer_count) free(t.buffers[--t.buffer_count]);
  require(live_blocks == 0, "memory leaked");
  return t;
}

static void require_same(const trial *a, const trial *b) {
  if (a->failure == QKERN_OUT_OF_MEMORY || b->failure == QKERN_OUT_OF_MEMORY) return;
  require(a->failure == b->failure && a->digest == b->digest, "the results differ");
}

/* A caller's own scheduler, which runs the tasks last first. */
static void backwards(void *user, qkern_task task, void *argument, size_t count) {
  (void)user;
  while (count--) task(argument, count);
}

static const qkern_target *targets[MAX_TARGETS];
static size_t target_count;

/* Each mode returns how many calls were refused, and adds to `results`. */
static size_t fuzz(const operation *operation, trial start, size_t *results) {
  start.hostile = start.random % 3 != 0;
  start.large = start.random % 32 == 0;
  trial first = start;
  for (size_t i = 0; i < target_count; i++) {
    start.context = (qkern_context){targets[i], backwards, NULL, 1 + i};
    start.rubbish = (uint8_t)(i * 85);
    trial done = perform(operation, start);
    require(start.hostile || done.failure != QKERN_OUT_OF_MEMORY, "a small job ran out of memory");
    if (i)
      require_same(&first, &done);
    else
      first = done;
  }
  *results += first.results;
  return first.failure != QKERN_OK;
}

static size_t starve(const operation *operation, trial start, size_t *results) {
  start.large = start.random % 16 == 0;
  start.context = (qkern_context){targets[start.random % target_count], backwards, NULL, 3};
  trial fed = perform(operation, start);
  *results += fed.results;
  for (long n = 0;; n++) {
    allocations_left = n;
    trial starved = perform(operation, start);
    if (atomic_exchange(&allocations_left, -1) >= 0) return (size_t)n;
    require_same(&fed, &starved);
  }
}

static size_t threads(const operation *operation, trial start, size_t *results) {
  start.large = true;
  start.context = (qkern_context){targets[start.random % 2 ? 0 : target_count - 1], NULL, NULL, 1};
  trial alone = perform(operation, start);
  require(qkern_set_num_threads(2 + start.random % 3) == QKERN_OK, "cannot set the threads");
  require(qkern_num_threads() > 1, "the thread count was not kept");
  uint32_t mode = 0;
  require(qkern_swap_float_mode(&mode) == QKERN_OK && mode == 0, "the float mode was changed");
  start.context.threads = 0;
  start.concurrent = true;
  trial together = perform(operation, start);
  require_same(&alone, &together);
  *results += together.results;
  return together.failure != QKERN_OK;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  size_t (*mode)(const operation *, trial, size_t *) = !strcmp(argv[1], "fuzz")     ? fuzz
                                                       : !strcmp(argv[1], "starve") ? starve
                                                                                    : threads;
  static const char *const names[] = {TARGET_NAMES};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (qkern_find_target(names[i], &targets[target_count]) == QKERN_OK)
      printf("target %s\n", qkern_target_name(targets[target_count++]));

  uint64_t first = strtoull(argv[2], NULL, 10), count = strtoull(argv[3], NULL, 10);
  for (const operation *operation = operations; operation->name; operation++) {
    size_t results = 0, refusals = 0;
    for (uint64_t seed = first; seed < first + count; seed++)
      refusals += mode(operation, (trial){.random = seed}, &results);
    printf("%s: %zu results, %zu refusals\n", operation->name, results, refusals);
  }
  return 0;
}
