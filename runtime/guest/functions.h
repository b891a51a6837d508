/* The library's functions by name, for the guest and for qkern_check. */
#ifndef QK_FUNCTIONS_H
#define QK_FUNCTIONS_H

#include <stdint.h>
#include <string.h>

enum { QK_MOST_ARGUMENTS = 8 };

typedef struct qk_named_function {
  const char *name;
  intptr_t (*call)(const uintptr_t *arguments);
} qk_named_function;

/* Written from the prototypes; ends with a NULL name. */
extern const qk_named_function qk_named_functions[];

/* NULL if there is none. */
static inline const qk_named_function *qk_function_named(const char *name) {
  const qk_named_function *function = qk_named_functions;
  while (function->name && strcmp(function->name, name) != 0) function++;
  return function->name ? function : NULL;
}

#endif
