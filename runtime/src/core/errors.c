#include <stdarg.h>
#include <stdio.h>

#include "core/common.h"

#if defined(__arm__) && !defined(__unix__) && !defined(__APPLE__) && !defined(_WIN32)
static char last_error[256]; /* firmware has no thread-local storage unless it builds its own */
#else
static _Thread_local char last_error[256];
#endif

const char *qkern_last_error(void) { return last_error; }

qkern_status qk_fail(qkern_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}
