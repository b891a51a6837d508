/* The constants that the float kernels take, as initializers of their arguments. Changing one
 * changes results. docs/arithmetic.md has the formulas and their errors. */
#ifndef QK_FLOAT_CONSTANTS_H
#define QK_FLOAT_CONSTANTS_H

#include <math.h>

#define QK_ONE_NAN 0x7FC00000u
#define QK_LOG2_E 1.442695f
#define QK_POWERS         \
  .rounder = 12583039.0f, \
  .series = {0.001326473f, 0.009671513f, 0.055507336f, 0.24022242f, 0.693147f, 1}

#define QK_SOFTMAX_CONSTANTS \
  .one = 1, .log2_e = QK_LOG2_E, .lowest = -127, .no_score = -INFINITY, QK_POWERS

#define QK_GELU_CONSTANTS                                \
  .nan = QK_ONE_NAN, QK_POWERS, .tail = {2.6573343e-05f, \
                                         -0.0007110116f, \
                                         0.007885673f,   \
                                         -0.053105213f,  \
                                         -0.45900184f,   \
                                         -1.1511277f,    \
                                         -1},            \
  .magnitude = 0x7FFFFFFF, .reach = 5.75f, .last = 4.3415906e-09f

#define QK_SIGMOID_CONSTANTS .nan = QK_ONE_NAN, QK_POWERS, .lowest = -127, .highest = 128, .one = 1

#endif
