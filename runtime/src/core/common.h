/* Errors, sizes and memory, for every part of the runtime. */
#ifndef QK_COMMON_H
#define QK_COMMON_H

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "kernels.h"
#include "qkern.h"

#if defined(__MINGW_PRINTF_FORMAT) /* there, __printf__ means a dialect without %zu */
#define QK_PRINTF __attribute__((format(__MINGW_PRINTF_FORMAT, 2, 3)))
#elif defined(__GNUC__)
#define QK_PRINTF __attribute__((format(__printf__, 2, 3)))
#else
#define QK_PRINTF
#endif

/* Records the message for qkern_last_error, and returns the status. */
QK_PRINTF qkern_status qk_fail(qkern_status status, const char *format, ...);

#define QK_REQUIRE(condition, ...)                                         \
  do {                                                                     \
    if (!(condition)) return qk_fail(QKERN_INVALID_ARGUMENT, __VA_ARGS__); \
  } while (0)

#define QK_TRY(call)                         \
  do {                                       \
    qkern_status status_ = (call);           \
    if (status_ != QKERN_OK) return status_; \
  } while (0)

enum { QK_CACHE_LINE = 64 };

/* Sizes saturate at SIZE_MAX, so one comparison with QK_MAX_SIZE checks a whole expression.
 * The limit leaves room to add two checked sizes as ptrdiff_t. */
#define QK_MAX_SIZE ((size_t)PTRDIFF_MAX / 2)

inline size_t qk_add(size_t a, size_t b) { return a + b < a ? SIZE_MAX : a + b; }

inline size_t qk_mul(size_t a, size_t b) {
  bool small = (a | b) >> (sizeof a * 4) == 0;
  return small || a == 0 || b <= SIZE_MAX / a ? a * b : SIZE_MAX;
}

static inline size_t qk_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t qk_max(size_t a, size_t b) { return a > b ? a : b; }
inline size_t qk_divide_up(size_t a, size_t b) { return a / b + (a % b != 0); }
inline size_t qk_round_up(size_t a, size_t b) { return qk_mul(qk_divide_up(a, b), b); }

/* Takes the lowest digit, in base `count`, off an index. A division takes as long as a small tile
 * does, and is a library call on ARMv7, so this makes none where it need not. */
static inline size_t qk_take_digit(size_t *index, size_t count) {
  size_t whole = *index;
  *index = whole < count ? 0 : count == 1 ? whole : whole / count;
  return whole - *index * count;
}

/* The size of each of the fewest equal parts of `total` that are at most about `most`. */
static inline size_t qk_even_part(size_t total, size_t most) {
  return qk_divide_up(total, qk_max(1, qk_divide_up(total, qk_max(1, most))));
}

/* `qkern compile` watches a model being planned, to learn what it needs. The subject of QK_USES is
 * the name of a kernel or of an algorithm. */
typedef enum { QK_USES, QK_ALLOCATES, QK_RELEASES } qk_event;
#ifdef QKERN_FOR_PYTHON
extern _Thread_local void (*qk_observer)(qk_event event, const void *subject, size_t size);
#define QK_OBSERVE(event, subject, size) (qk_observer ? qk_observer(event, subject, size) : (void)0)
#else
#define QK_OBSERVE(event, subject, size) ((void)0)
#endif

/* Uninitialised memory, aligned for any vector. NULL if there is none: return qk_no_memory(). */
void *qk_allocate(size_t size);
void qk_release(void *memory);

static inline qkern_status qk_no_memory(void) {
  return qk_fail(QKERN_OUT_OF_MEMORY, "out of memory");
}

/* Lays out several arrays in one allocation: returns this one's offset, and grows the total. */
inline size_t qk_reserve(size_t *total, size_t size) {
  size_t offset = qk_round_up(*total, QK_WIDEST_VECTOR);
  *total = qk_add(offset, size);
  return offset;
}

static inline void *qk_at(const void *base, size_t offset) { return (char *)base + offset; }

/* Fills `total` bytes with copies of the first `size`. */
static inline void qk_repeat(void *bytes, size_t size, size_t total) {
  for (; size < total; size *= 2) memcpy(qk_at(bytes, size), bytes, qk_min(size, total - size));
}

#endif
