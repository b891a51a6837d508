/* Exits with 1 on a difference, and with 2 if it could not check everything. */
#include <errno.h>
#include <sys/stat.h>

#include "board.h"
#include "check_tools.h"

static const char USAGE[] =
    "usage: qkern_check [OPTION]...\n"
    "  --target NAME   only this target and its bases; the best one is timed by default\n"
    "  --only PATTERN  only the kernels that match, with * and ? as wildcards\n"
    "  --no-timing     only check\n"
    "  --threads N     time with this many, in place of one\n"
    "  --junit FILE    also write JUnit XML; - is the standard output\n"
    "  --json FILE     also write JSON, likewise\n";

static bool read_options(int argc, char **argv, options *o) {
  unsigned long threads = 1;
  bool is_good = true;
  for (int i = 1; is_good && i < argc; i++) {
    const char *value;
    if (strcmp(argv[i], "--no-timing") == 0)
      o->skips_timing = true;
    else if ((value = value_of("--threads", argv, &i)))
      is_good = read_count("--threads", value, 1024, &threads);
    else if ((value = value_of("--target", argv, &i)))
      is_good = read_target(value, &o->context.target);
    else if ((value = value_of("--only", argv, &i)))
      o->only = value;
    else if ((value = value_of("--junit", argv, &i)))
      o->junit = value;
    else if ((value = value_of("--json", argv, &i)))
      o->json = value;
    else
      return fprintf(stderr, "qkern_check: there is no option %s\n%s", argv[i], USAGE), false;
  }
  o->context.threads = threads;
  return is_good;
}

static bool is_standard_output(const char *path) { return path && strcmp(path, "-") == 0; }

static bool cannot_write(const char *path) {
  return fprintf(stderr, "qkern_check: cannot write \"%s\": %s\n", path, strerror(errno)), false;
}

/* Finds out before the long run, and leaves the place as it is. */
static bool can_write(const char *path) {
  if (!path || is_standard_output(path)) return true;
  struct stat status;
  if (stat(path, &status) == 0) return true; /* opening a pipe would end its reader's wait */
  FILE *file = fopen(path, "w");
  return file ? fclose(file), remove(path), true : cannot_write(path);
}

static bool save(const char *path, void (*write)(FILE *, const findings *), const findings *found) {
  if (!path) return true;
  FILE *file = is_standard_output(path) ? stdout : fopen(path, "w");
  if (!file) return cannot_write(path);
  write(file, found);
  bool has_failed = ferror(file);
  return ((file == stdout ? fflush(file) : fclose(file)) == 0 && !has_failed) || cannot_write(path);
}

int main(int argc, char **argv) {
  options o = {.only = "*"};
  if (asks_for_help(argc, argv)) return fputs(USAGE, stdout), 0;
  if (!read_options(argc, argv, &o)) return 2;
  if (!can_write(o.junit) || !can_write(o.json)) return 2;
  o.out = is_standard_output(o.junit) || is_standard_output(o.json) ? stderr : stdout;
  findings found = {.target = qkern_target_name(o.context.target),
                    .threads = threads_of(&o.context)};
  fprintf(o.out, "target %s\n", found.target);
  if (!check_kernels(&o, &found)) return fputs("qkern_check: out of memory\n", stderr), 2;
  if (!found.outcome_count)
    return fprintf(stderr, "qkern_check: no kernel matches %s\n", o.only), 2;

  bool has[3] = {false};
  for (size_t i = 0; i < found.outcome_count; i++) has[found.outcomes[i].result] = true;
  bool is_whole = !has[NOT_VERIFIED];
  /* A kernel that has failed could crash this process. */
  if (!has[FAILED] && !o.skips_timing && !time_layers(&o.context, o.out, &found)) {
    fprintf(stderr, "qkern_check: %s\n", qkern_last_error());
    is_whole = false;
  }
  is_whole &= save(o.junit, write_junit, &found);
  is_whole &= save(o.json, write_json, &found);
  free(found.outcomes);
  return has[FAILED] ? 1 : is_whole ? 0 : 2;
}
