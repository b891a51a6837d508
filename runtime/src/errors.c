#include <stdarg.h>
#include <stdio.h>

#include "common.h"

static _Thread_local char last_error[256];

const char *qkern_last_error(void) { return last_error; }

qkern_status qk_fail(qkern_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}
