/* Finds each kernel that this CPU can run, and plays its cases. */
#define _DEFAULT_SOURCE
#include "board.h"
#include "check_tools.h"

#if defined(__unix__) || defined(__APPLE__)
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_SECONDS = 20 }; /* of CPU time for a kernel; a small board needs about one */

/* In a child process, so that a crash or an endless loop is only this kernel's failure. */
static void play_apart(const uint8_t *tape, size_t start, const qkern_target *target, outcome *o) {
  outcome *shared = mmap(NULL, sizeof *o, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
  if (shared != MAP_FAILED) *shared = *o;
  fflush(NULL);
  signal(SIGCHLD, SIG_DFL); /* if it were ignored, there would be no status to wait for */
  pid_t child = shared == MAP_FAILED ? -1 : fork();
  int status = 0;
  if (child == 0) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_SECONDS, MOST_SECONDS + 1});
    play(tape, start, target, shared);
    _exit(0);
  } else if (child < 0) {
    play(tape, start, target, o);
  } else {
    waitpid(child, &status, 0);
    *o = *shared;
  }
  if (shared != MAP_FAILED) munmap(shared, sizeof *o);
  if (!WIFSIGNALED(status)) return;
  o->result = FAILED;
  snprintf(o->message, sizeof o->message, "case %lu: %s", o->cases, strsignal(WTERMSIG(status)));
}

#else
#define play_apart play
#endif

static const qk_role roles[] = {
#define LIST(role) role,
    QK_EACH_ROLE(LIST) NULL};

/* A target's cases, once they are needed. */
typedef struct {
  const options *wanted;
  findings *found;
  const qkern_target *owner, *runner; /* they differ if the owner only lends its kernels */
  const tape *source;
  uint8_t *bytes;
} session;

/* `pattern` may have * and ?, and capital letters. */
static bool matches(const char *pattern, const char *name) {
  if (*pattern == '*') return matches(pattern + 1, name) || (*name && matches(pattern, name + 1));
  if (!*pattern || !*name) return *pattern == *name;
  return (*pattern == '?' || in_lower_case(*pattern) == *name) && matches(pattern + 1, name + 1);
}

static bool check(session *s, const char *name) {
  if (!matches(s->wanted->only, name)) return true;
  findings *f = s->found;
  outcome *outcomes = realloc(f->outcomes, (f->outcome_count + 1) * sizeof *outcomes);
  if (!outcomes) return false;
  outcome *o = &(f->outcomes = outcomes)[f->outcome_count++];
  *o = (outcome){.target = s->owner->name, .kernel = name, .result = NOT_VERIFIED};
  const taped_kernel *taped = s->source ? s->source->kernels : &(taped_kernel){NULL, 0};
  while (taped->name && strcmp(taped->name, name) != 0) taped++;
  if (!taped->name) {
    snprintf(o->message, sizeof o->message,
             "it has no recorded results; generate its target again");
    return true;
  }
  if (!s->bytes && !(s->bytes = decode(s->source->base64))) return false;
  double start = now();
  play_apart(s->bytes, taped->start, s->runner, o);
  o->seconds = now() - start;
  return true;
}

static void choose_tape(session *s, bool is_own) {
  free(s->bytes);
  s->bytes = NULL, s->source = NULL;
  for (const tape *t = tapes; t->target; t++)
    if (t->is_own == is_own && strcmp(t->target, s->owner->name) == 0) s->source = t;
}

static bool check_target(session *s) {
  bool is_good = true;
  choose_tape(s, false);
  for (size_t i = 0; i < s->owner->kernel_count; i++) /* a table from the first release */
    is_good &= check(s, (pinned = &s->owner->kernels[i])->name);
  for (const qk_role *role = roles; *role; role++)
    for (pinned = *role; pinned->run; pinned++)
      if (pinned->target == s->owner) is_good &= check(s, pinned->name);
  pinned = NULL;
  choose_tape(s, true);
  for (size_t i = 0; s->source && s->source->kernels[i].name; i++)
    is_good &= check(s, s->source->kernels[i].name);
  free(s->bytes);
  return is_good;
}

static void summarize(const findings *f, size_t first, FILE *out) {
  unsigned long cases = 0;
  verdict worst = PASSED;
  for (const outcome *o = f->outcomes + first; o < f->outcomes + f->outcome_count; o++) {
    cases += o->cases;
    if (o->result == PASSED) continue;
    fprintf(out, "%s %s: %s\n", o->kernel, verdict_names[o->result], o->message);
    if (worst != FAILED) worst = o->result;
  }
  fprintf(out, "%-18s %4lu kernels %6lu cases  %s\n", f->outcomes[first].target,
          (unsigned long)(f->outcome_count - first), cases, verdict_names[worst]);
  fflush(out);
}

static bool is_wanted(const options *wanted, const qkern_target *target) {
  const qkern_target *own = wanted->context.target;
  while (own && own != target) own = own->base;
  return qk_cpu_runs(target) && (own || !wanted->context.target);
}

static bool can_be_chosen(const qkern_target *target) {
  const qkern_target *const *chosen = qk_targets;
  while (*chosen && *chosen != target) chosen++;
  return *chosen;
}

bool check_kernels(const options *wanted, findings *found) {
  const qkern_target *lender = NULL; /* so that one with two borrowers is checked once */
  for (const qkern_target *const *runner = qk_targets; *runner; runner++) {
    if (!is_wanted(wanted, *runner)) continue;
    for (const qkern_target *owner = *runner;; lender = owner = owner->base) {
      size_t first = found->outcome_count;
      if (!check_target(&(session){wanted, found, owner, *runner, NULL, NULL})) return false;
      if (found->outcome_count > first) summarize(found, first, wanted->out);
      if (!owner->base || can_be_chosen(owner->base) || owner->base == lender) break;
    }
  }
  return true;
}
