/* The runtime's own exp and its relatives. They use only the four basic operations, which IEEE 754
 * fixes, so they are the same on every CPU and with every libm. None takes NaN. */
#ifndef QK_REAL_FUNCTIONS_H
#define QK_REAL_FUNCTIONS_H

double qk_exp(double x);
double qk_ln(double x);
double qk_ln1p(double x); /* ln(1 + x) */
double qk_sin(double x);
double qk_cos(double x);
double qk_tanh(double x);
/* The chance that a standard normal variable is below x. */
double qk_normal_distribution(double x);

#endif
