/* How many CPUs' worth of time a Linux container may use. It sees all of its host's CPUs, but more
 * threads than its quota are soon suspended, and the others then wait for them. */
#include <stdatomic.h>
#include <stdio.h>

#include "core/parallel.h"

#if defined(__linux__) && !defined(QKERN_NO_THREADS)

enum { LONGEST_PATH = 1024 };

/* Reads up to two numbers from one of a control group's files. "max" is no number. */
static void read_numbers(const char *mount, const char *group, const char *name, long *first,
                         long *second) {
  char path[LONGEST_PATH + 64];
  snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/cpu.%s", mount, group, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  if (fscanf(file, "%ld %ld", first, second) < 1) *first = 0;
  fclose(file);
}

/* The tightest limit on a group or on one above it. Going up also serves a container that is told
 * its group's whole path, but has that group mounted as the root. */
static size_t limit_of(char *group) {
  size_t least = SIZE_MAX;
  for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
    long quota = 0, period = 0, unused;
    *end = 0;
    read_numbers("", group, "max", &quota, &period);              /* cgroups version 2 */
    read_numbers("/cpu", group, "cfs_quota_us", &quota, &unused); /* version 1 */
    read_numbers("/cpu", group, "cfs_period_us", &period, &unused);
    if (quota > 0 && period > 0) least = qk_min(least, qk_divide_up((size_t)quota, (size_t)period));
  }
  return least;
}

/* Each line is "number:controllers:path". Version 2's names no controllers. */
static size_t read_quota(void) {
  size_t least = SIZE_MAX;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return least;
  for (char line[LONGEST_PATH]; fgets(line, sizeof line, groups);) {
    char *path = strchr(line, '/');
    if (path && (strstr(line, "::/") || strstr(line, "cpu:/") || strstr(line, "cpu,")))
      least = qk_min(least, limit_of(path));
  }
  fclose(groups);
  return least;
}

size_t qk_cpu_quota(void) {
  static _Atomic size_t quota; /* read once, since every large call asks */
  if (!atomic_load(&quota)) atomic_store(&quota, read_quota());
  return atomic_load(&quota);
}

#else

size_t qk_cpu_quota(void) { return SIZE_MAX; }

#endif
