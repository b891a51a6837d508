/* qkern_check for a generated library: it checks each kernel that this CPU can run, and then times
 * typical layers. It is built with its own copy of the runtime, in which a kernel can be pinned. */
#ifndef QK_BOARD_H
#define QK_BOARD_H

#include "core/dispatch.h"

/* What the reference gave for the cases of one target's kernels. _verify/tape.py has the format. */
typedef struct {
  const char *name;
  size_t start; /* of its cases in the tape */
} taped_kernel;

typedef struct {
  const char *target;
  bool is_own;                 /* the kernels are a user's, and in no dispatch table */
  const taped_kernel *kernels; /* ends with a NULL name */
  const char *base64;
} tape;

extern const tape tapes[]; /* ends with a NULL target */

typedef enum { PASSED, FAILED, NOT_VERIFIED } verdict;

typedef struct {
  const char *target, *kernel;
  verdict result;
  unsigned long cases; /* that were started */
  double seconds;
  char message[320];
} outcome;

typedef struct {
  const char *name;
  qkern_conv_info info;
  double macs, seconds; /* of the fastest run */
} timing;

typedef struct {
  const char *target;
  size_t threads, outcome_count, timing_count;
  outcome *outcomes;
  timing *timings;
} findings;

typedef struct {
  qkern_context context;
  const char *only, *junit, *json;
  bool skips_timing;
  FILE *out; /* for people to read */
} options;

/* kernels.c. False if memory runs out. */
bool check_kernels(const options *wanted, findings *found);

/* hooks.c */
extern const qk_kernel *pinned;
extern size_t pinned_calls;
extern enum placement { UNGUARDED, AT_THE_END, AT_THE_FRONT } placement;

/* player.c. The tape is decoded, and the caller frees it. */
uint8_t *decode(const char *base64);
void play(const uint8_t *tape, size_t start, const qkern_target *target, outcome *found);

/* timing.c. False if a layer could not be run, and qkern_last_error says why. */
bool time_layers(const qkern_context *context, FILE *out, findings *found);

/* report.c */
extern const char *const verdict_names[];
void write_junit(FILE *file, const findings *found);
void write_json(FILE *file, const findings *found);

#endif
