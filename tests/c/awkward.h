/* Every kind of declaration that Python's reader of headers must understand. */
#ifndef AWKWARD_H
#define AWKWARD_H

#include <stdbool.h>

#include "qkern.h"

#ifdef QKERN_FOR_PYTHON
#define QK_PRIVATE_API QKERN_API
#else
#define QK_PRIVATE_API
#endif

enum { ROWS = 3, COLUMNS, SHIFTED = 1 << 2, AFTER, BELOW = -2, NEXT, MASK = 0x10 | 1u << 1 };
enum named {
  SUM = ROWS + COLUMNS * 2 << 1,  // enum { NOT_THIS = 1 };
  QUOTIENT = (SUM - 1) / 4 % 3,
  FLIPPED = ~QKERN_CLAMP & 0xFF ^ 3,
};

typedef uint16_t half;
typedef half pair[2];
typedef struct opaque opaque;
typedef bool (*callback)(void *user, size_t step);

typedef struct small {
  bool flag;
  uint16_t count; /* int ignored; */
  int8_t last;
} small;

typedef struct {
  uint8_t first;
  double real;
  int16_t between;
  int64_t whole;
  uint64_t natural[2];
  bool last;
} wide;

typedef struct awkward {
  char name[5], names[2][ROWS];
  const float *pointer, value, *const *indirect, *pointers[2];
  small one, several[ROWS];
  uint8_t byte;
  wide inner;
  half grid[ROWS][COLUMNS + 1];
  pair pairs[2];
  ptrdiff_t offset;
  opaque *handle;
  struct awkward *next;
  callback stop;
  void (*inline_callback)(int anything, float more);
  qkern_tensor tensors[2][2];
  qkern_dtype dtype;
  bool flags[3];
} awkward;

_Static_assert(sizeof(half) == 2, "a string; with { marks");
extern const int a_variable;
int not_exported(long anything);
static inline int with_a_body(int x) {
  if (x) {
    return 1;
  }
  return 0;
}

QK_PRIVATE_API void qk_forget(opaque *handle);
QK_PRIVATE_API size_t qk_count(void);
QK_PRIVATE_API qkern_status qk_use(const awkward *a, void *const buffers[], callback stop, bool b);

#endif
