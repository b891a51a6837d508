/* Random uses of the whole C API. A trial draws everything from its seed, so it can be repeated on
 * another target, on more threads, or with an allocation that fails. */
#ifndef EXERCISE_H
#define EXERCISE_H

#include <stdbool.h>

#include "qkern.h"

typedef struct trial {
  uint64_t random, digest;
  qkern_context context;
  bool hostile;    /* some arguments are extreme or wrong */
  bool large;      /* enough work for several threads */
  bool concurrent; /* layers are run by several threads at once */
  uint8_t rubbish; /* what outputs hold beforehand */
  qkern_status failure;
  size_t results, buffer_count;
  void *buffers[64];
} trial;

typedef struct operation {
  const char *name;
  void (*run)(trial *);
} operation;

extern const operation operations[]; /* ends with a NULL name */

size_t pick(trial *t, size_t low, size_t high);
/* True now and then, in a hostile trial. */
bool misbehave(trial *t);
/* Lives until the trial ends, and has not one byte to spare. */
void *random_bytes(trial *t, size_t size);

/* Notes a call's status, and returns whether it succeeded. */
bool ok(trial *t, qkern_status status);
void record(trial *t, const void *data, size_t size);

#endif
