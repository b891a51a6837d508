/* Whether a small program is quicker with the pool's threads or without. That depends on how far
 * apart the system has put them, on what else it runs, and on whether they fall asleep between
 * runs. All of these change, so a program keeps trying both ways:
 *
 *   | 3 runs shared | 3 runs alone | 250 runs in the way that was quicker | and again
 */
#ifndef QK_TRIALS_H
#define QK_TRIALS_H

#include <stdatomic.h>

#include "core/parallel.h"

enum { QK_TRIALS = 3, QK_RUNS_IN_A_ROUND = 256 };

/* Callers that race here may spoil a measurement, but never a result. */
typedef struct qk_trials {
  _Atomic size_t runs;
  _Atomic size_t least[2]; /* nanoseconds of this round's trials: [1] alone */
} qk_trials;

typedef struct qk_turn {
  bool is_alone;
  size_t run, start; /* run: within its round */
} qk_turn;

static inline qk_turn qk_start_turn(qk_trials *trials) {
  size_t run = atomic_fetch_add(&trials->runs, 1) % QK_RUNS_IN_A_ROUND;
  if (run < 2 * QK_TRIALS) return (qk_turn){run >= QK_TRIALS, run, qk_pool_nanoseconds()};
  return (qk_turn){atomic_load(&trials->least[1]) < atomic_load(&trials->least[0]), run, 0};
}

static inline void qk_end_turn(qk_trials *trials, qk_turn turn) {
  if (turn.run >= 2 * QK_TRIALS) return;
  size_t time = qk_pool_nanoseconds() - turn.start;
  _Atomic size_t *least = &trials->least[turn.is_alone];
  if (turn.run % QK_TRIALS == 0 || time < atomic_load(least)) atomic_store(least, time);
}

#endif
