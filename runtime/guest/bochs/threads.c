/* The program's threads take turns on the one CPU. Each runs until it waits, yields or touches a
 * new page, so their kernels interleave. */
#include "machine.h"

enum { MOST_THREADS = 8 };
#define FS_BASE 0xC0000100

typedef struct {
  vector_state vectors;
  frame registers;
  uint64_t thread_pointer;
} thread;

static thread threads[MOST_THREADS];
static size_t started, current; /* the first thread is there without being started */

static void save(thread *t, const frame *registers) {
  copy(&t->registers, registers, sizeof *registers);
  save_vectors(&t->vectors);
}

void set_thread_pointer(uint64_t address) {
  write_msr(FS_BASE, threads[current].thread_pointer = address);
}

uint64_t start_thread(const frame *parent, uint64_t stack, uint64_t thread_pointer) {
  if (started + 1 == MOST_THREADS) return 0;
  thread *child = &threads[++started];
  save(child, parent);
  child->registers.rax = 0;
  child->registers.rsp = stack;
  child->thread_pointer = thread_pointer;
  return started;
}

void switch_thread(frame *running) {
  if (!started) return;
  save(&threads[current], running);
  current = (current + 1) % (started + 1);
  copy(running, &threads[current].registers, sizeof *running);
  restore_vectors(&threads[current].vectors);
  set_thread_pointer(threads[current].thread_pointer);
}
