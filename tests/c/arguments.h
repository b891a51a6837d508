/* Random arguments. They may be wrong in any way that the library can see, but no buffer is
 * smaller than a possible description of it says. */
#ifndef ARGUMENTS_H
#define ARGUMENTS_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "exercise.h"

#define ONE_OF(t, array) (array)[pick(t, 0, sizeof(array) / sizeof *(array) - 1)]
#define OR_NULL(t, pointer) (misbehave(t) && misbehave(t) ? NULL : (pointer))

enum { MOST_ELEMENTS = 1 << 21 };

static inline size_t size(trial *t, size_t low, size_t high) {
  static const size_t odd[] = {0,
                               1,
                               255,
                               65536,
                               INT32_MAX,
                               UINT32_MAX,
                               SIZE_MAX / 16,
                               SIZE_MAX / 4,
                               SIZE_MAX / 4 + 1,
                               SIZE_MAX / 2,
                               SIZE_MAX};
  return misbehave(t) ? ONE_OF(t, odd) : pick(t, low, high);
}

static inline float real(trial *t, float usual) {
  static const float odd[] = {0, -1, 1e-45f, FLT_MIN, 1e-20f, 1e20f, FLT_MAX, INFINITY, NAN};
  return misbehave(t) ? ONE_OF(t, odd) : usual;
}

static inline int32_t integer(trial *t, int32_t usual) {
  static const int32_t odd[] = {INT32_MIN, -129, -1, 0, 1, 2, 3, 7, 128, 256, INT32_MAX};
  return misbehave(t) ? ONE_OF(t, odd) : usual;
}

static inline float scale(trial *t) { return real(t, (float)pick(t, 1, 1000) / 4096); }

static inline int32_t zero_point(trial *t, qkern_dtype dtype) {
  return integer(t, (int32_t)pick(t, 0, 255) - (dtype == QKERN_INT8 ? 128 : 0));
}

static inline double elements(const qkern_tensor *x) {
  return (double)x->batch * (double)x->height * (double)x->width * (double)x->channels;
}

static inline size_t bytes(const qkern_tensor *x) {
  return (size_t)elements(x) * (x->dtype == QKERN_UINT8 || x->dtype == QKERN_INT8 ? 1 : 4);
}

/* Like x, with its own scale and zero point. */
static inline qkern_tensor requantized(trial *t, qkern_tensor x) {
  x.dtype = integer(t, x.dtype);
  x.scale = scale(t);
  x.zero_point = zero_point(t, x.dtype);
  return x;
}

static inline qkern_tensor describe(trial *t, size_t channels) {
  size_t low = t->large ? 24 : 1, high = t->large ? 48 : 12;
  qkern_tensor x = {.batch = size(t, 1, 2), .channels = channels};
  x.height = size(t, low, high);
  x.width = size(t, low, high);
  x.dtype = (qkern_dtype)pick(t, QKERN_UINT8, QKERN_INT8);
  return requantized(t, x);
}

static inline qkern_tensor any_tensor(trial *t) {
  return describe(t, t->large ? size(t, 100, 200) : pick(t, 0, 3) ? size(t, 1, 70) : 1);
}

/* Gives x its data. False if x is possible, and too large for a test. */
static inline bool fill(trial *t, qkern_tensor *x) {
  bool impossible = elements(x) > (double)SIZE_MAX;
  if (elements(x) > MOST_ELEMENTS && !impossible) return false;
  x->data = random_bytes(t, impossible ? 1 : bytes(x));
  for (size_t i = 0; x->dtype == QKERN_FLOAT32 && !impossible && i < bytes(x) / 4; i++)
    ((float *)x->data)[i] = i == 5 ? real(t, 0) : (float)((int32_t *)x->data)[i] * 0x1p-27f;
  x->data = OR_NULL(t, x->data);
  return true;
}

static inline bool prepare_output(trial *t, qkern_tensor *y) {
  if (misbehave(t)) y->width = size(t, 0, 12);
  if (!fill(t, y)) return false;
  if (y->data && elements(y) <= MOST_ELEMENTS) memset(y->data, t->rubbish, bytes(y));
  return true;
}

static inline void finish(trial *t, qkern_status status, const qkern_tensor *y) {
  if (ok(t, status)) record(t, y->data, bytes(y));
}

#endif
