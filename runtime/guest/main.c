/* Serves calls from standard input, on buffers in the shared arena. See _backends/guest.py. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "guest.h"

typedef struct {
  char function[48];
  uint64_t arguments[QK_MOST_ARGUMENTS];
  uint64_t guard_size, guards; /* that many offsets into the arena follow */
} request;

qk_guest_status *qk_guest;
_Thread_local bool qk_is_main_thread;

static void give_up(const char *what) {
  perror(what);
  _exit(2);
}

static void receive(void *data, size_t size) {
  if (size && fread(data, size, 1, stdin) != 1) _exit(0); /* the host has gone */
}

static void reply(int64_t value) {
  if (write(STDOUT_FILENO, &value, sizeof value) != sizeof value) _exit(0);
}

static void protect(char *arena, const request *r, const uint64_t *guards, int access) {
  for (size_t i = 0; i < r->guards; i++)
    if (mprotect(arena + guards[i], (size_t)r->guard_size, access) != 0) give_up("mprotect");
}

static intptr_t call(const request *r) {
  uintptr_t arguments[QK_MOST_ARGUMENTS];
  for (size_t i = 0; i < QK_MOST_ARGUMENTS; i++) arguments[i] = (uintptr_t)r->arguments[i];
  const qk_named_function *function = qk_function_named(r->function);
  if (function) return function->call(arguments);
  return qk_fail(QKERN_UNSUPPORTED, "this build has no function %s", r->function);
}

/* guest [target to emulate] <arena's descriptor> <arena's size> */
int main(int argc, char **argv) {
  if (argc != 3 && argc != 4) return 2;
  qk_is_main_thread = true;
  if (argc == 4) qk_emulate_avxvnni(argv[1]);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* a crash is a result, and leaves no file */
  char *arena = mmap(NULL, strtoul(argv[argc - 1], NULL, 10), PROT_READ | PROT_WRITE, MAP_SHARED,
                     atoi(argv[argc - 2]), 0);
  if (arena == MAP_FAILED) give_up("mmap");
  qk_guest = (qk_guest_status *)arena;
  reply((int64_t)(uintptr_t)arena);
  for (;;) {
    request r;
    receive(&r, sizeof r);
    uint64_t *guards = malloc((size_t)r.guards * sizeof *guards + 1);
    if (!guards) give_up("malloc");
    receive(guards, (size_t)r.guards * sizeof *guards);
    protect(arena, &r, guards, PROT_NONE);
    intptr_t result = call(&r);
    protect(arena, &r, guards, PROT_READ | PROT_WRITE);
    free(guards);
    snprintf(qk_guest->error, sizeof qk_guest->error, "%s", qkern_last_error());
    reply(result);
  }
}
