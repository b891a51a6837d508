/* A QEMU plugin that counts a guest's instructions, and keeps evenly spaced windows of them.
 *
 * The guest has one thread. It passes START and then STOP as the first argument of any system call.
 * Each STOP appends 64-bit numbers to the plugin's file: the count of instructions, the count of
 * windows, and for each window WINDOW pairs of an address and an instruction's bits.
 *
 * The length of a run is not known until it ends. So windows start back to back, and whenever the
 * store is full every other one is dropped and their spacing is doubled. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian has no package with QEMU's header. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *tb, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id,
                                          void (*)(uint64_t, unsigned, int64_t, uint64_t));
size_t qemu_plugin_tb_n_insns(void *tb);
void *qemu_plugin_tb_get_insn(void *tb, size_t index);
uint64_t qemu_plugin_insn_vaddr(void *instruction);
size_t qemu_plugin_insn_size(void *instruction);
const void *qemu_plugin_insn_data(void *instruction);
int qemu_plugin_version = 1;

typedef struct {
  uint64_t address, bits;
} instruction;

typedef struct {
  size_t count;
  instruction at[];
} block;

static instruction windows[2 * WINDOWS][WINDOW];
static uint64_t executed, spacing, kept, filled;
static int is_tracing;

static void keep(instruction next) {
  windows[kept][filled++] = next;
  if (filled < WINDOW) return;
  filled = 0;
  if (++kept < 2 * WINDOWS) return;
  for (kept = 1; kept < WINDOWS; kept++) memcpy(windows[kept], windows[2 * kept], sizeof *windows);
  spacing *= 2;
}

static void on_execution(unsigned cpu, void *data) {
  (void)cpu;
  const block *b = data;
  if (!is_tracing) return;
  if (executed + b->count > kept * spacing)
    for (size_t i = 0; i < b->count; i++)
      if (executed + i >= kept * spacing) keep(b->at[i]);
  executed += b->count;
}

static void on_translation(uint64_t id, void *tb) {
  (void)id;
  size_t count = qemu_plugin_tb_n_insns(tb);
  block *b = calloc(1, sizeof *b + count * sizeof *b->at);
  b->count = count;
  for (size_t i = 0; i < count; i++) {
    void *found = qemu_plugin_tb_get_insn(tb, i);
    b->at[i].address = qemu_plugin_insn_vaddr(found);
    memcpy(&b->at[i].bits, qemu_plugin_insn_data(found), qemu_plugin_insn_size(found));
  }
  qemu_plugin_register_vcpu_tb_exec_cb(tb, on_execution, 0, b);
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number, uint64_t argument) {
  (void)id, (void)cpu, (void)number;
  if (argument == START) is_tracing = 1, executed = kept = filled = 0, spacing = WINDOW;
  if (argument != STOP) return;
  is_tracing = 0;
  FILE *file = fopen(getenv("QKERN_TRACE"), "ab");
  if (!file) abort();
  fwrite((uint64_t[]){executed, kept}, sizeof executed, 2, file);
  fwrite(windows, sizeof *windows, kept, file);
  if (fclose(file)) abort();
}

int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
  (void)info, (void)argc, (void)argv;
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
  return 0;
}
