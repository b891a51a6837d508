/* What the two kinds of qkern_check share: that of a library, and that of compiled models. */
#ifndef QK_CHECK_TOOLS_H
#define QK_CHECK_TOOLS_H

#include <stdlib.h>
#include <time.h>

#include "core/dispatch.h"

/* Where the ith byte of some elements lies, if each is counted from its lowest byte. */
static inline size_t in_memory(size_t i, size_t element_size) {
  bool is_big_endian = !*(const uint8_t *)&(uint16_t){1};
  return is_big_endian ? i ^ (element_size - 1) : i;
}

/* The CRC-32 of the elements, each from its lowest byte. */
static inline uint32_t checksum(const uint8_t *data, size_t size, size_t element_size) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < size; i++) {
    crc ^= data[in_memory(i, element_size)];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
  }
  return ~crc;
}

/* In seconds. Negative if there is no clock, as in some firmware. */
static inline double now(void) {
#if defined(__unix__) || defined(__APPLE__)
  struct timespec time;
  if (clock_gettime(CLOCK_MONOTONIC, &time) == 0)
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#endif
  clock_t ticks = clock();
  return ticks == (clock_t)-1 ? -1 : (double)ticks / CLOCKS_PER_SEC;
}

/* The printf of most firmware has no floats. */
static inline unsigned long microseconds(double seconds) {
  return (unsigned long)(seconds * 1e6 + 0.5);
}

/* Those that can be had: a build may have no pool. */
static inline size_t threads_of(const qkern_context *context) {
#ifdef QKERN_NO_THREADS
  return (void)context, 1;
#else
  return context->threads;
#endif
}

static inline char in_lower_case(char c) {
  return c >= 'A' && c <= 'Z' ? (char)(c - 'A' + 'a') : c;
}

static inline bool asks_for_help(int argc, char **argv) {
  return argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0);
}

/* The value of the option at words[*at], after an = or as the next word. NULL for another option.
 */
static inline const char *value_of(const char *option, char **words, int *at) {
  size_t length = strlen(option);
  if (strncmp(words[*at], option, length) != 0) return NULL;
  const char *rest = words[*at] + length;
  if (*rest) return *rest == '=' ? rest + 1 : NULL;
  return words[*at + 1] ? words[++*at] : "";
}

/* These two say why, if they return false. */

static inline bool read_count(const char *option, const char *text, unsigned long most,
                              unsigned long *count) {
  char *end;
  *count = strtoul(text, &end, 10);
  if (!*end && *count >= 1 && *count <= most) return true;
  return fprintf(stderr, "qkern_check: %s takes a number from 1 to %lu\n", option, most), false;
}

static inline bool read_target(const char *text, const qkern_target **target) {
  char name[64] = "";
  for (size_t i = 0; text[i] && i + 1 < sizeof name; i++) name[i] = in_lower_case(text[i]);
  if (qkern_find_target(name, target) == QKERN_OK) return true;
  fprintf(stderr, "qkern_check: %s; choose from", *name ? qkern_last_error() : "name a target");
  for (const qkern_target *const *own = qk_targets; *own; own++)
    if (qk_cpu_runs(*own)) fprintf(stderr, " %s", (*own)->name);
  return fputs("\n", stderr), false;
}

#endif
