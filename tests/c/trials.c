/* Prints how a program would run, S for shared and A for alone, on a clock of our own.
 * Each argument is the nanoseconds that a shared run takes for one round; one alone takes 100. */
#include "graph/trials.h"

#include <stdlib.h>

static size_t now = SIZE_MAX - 150; /* it wraps during the first trials */

size_t qk_pool_nanoseconds(void) { return now; }

int main(int count, char **arguments) {
  static qk_trials trials;
  for (int round = 1; round < count; round++, putchar('\n'))
    for (size_t run = 0; run < QK_RUNS_IN_A_ROUND; run++) {
      qk_turn turn = qk_start_turn(&trials);
      now += turn.is_alone ? 100 : (size_t)atoi(arguments[round]);
      now += run == 0 ? 5000 : 0; /* the helpers have to wake */
      qk_end_turn(&trials, turn);
      putchar(turn.is_alone ? 'A' : 'S');
    }
}
