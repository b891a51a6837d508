/* Loads the program, and answers its system calls and its faults. */
#include <asm/unistd.h>
#include <elf.h>

#include "machine.h"

enum { DIVISION = 0, BAD_OPCODE = 6, PAGE_FAULT = 14, FLOAT_ERROR = 19, TIMER = 32, VECTORS };
enum { SIGILL = 4, SIGFPE = 8, SIGSEGV = 11, SIGALRM = 14, ENOMEM = 12, ENOSYS = 38 };
enum { MAP_SHARED = 1, ARCH_SET_FS = 0x1002 };
enum { ANSWERED, ENDED }; /* an end comes with an exit status, or a negated signal */

static uint64_t break_size;
static void (*handlers[SIGALRM + 1])(int, void *, void *);

static void tell_host(int64_t kind, int64_t value) {
  static int64_t message[SECTOR / 8];
  message[0] = kind, message[1] = value;
  return_arena();
  disk_write(message, DISK_MAILBOX, SECTOR);
  ring_host();
}

_Noreturn static void end(int64_t status) {
  tell_host(ENDED, status);
  for (;;) wait_for_host();
}

/* The mailbox holds a length, and then that many bytes of standard input. */
static uint64_t read_input(char *data, uint64_t wanted) {
  static uint64_t sector[SECTOR / 8], position, length;
  if (position == length) {
    wait_for_host();
    disk_read(sector, DISK_MAILBOX, SECTOR);
    position = 8, length = 8 + sector[0];
  } else if (position % SECTOR == 0) {
    disk_read(sector, DISK_MAILBOX + position, SECTOR);
  }
  uint64_t size = SECTOR - position % SECTOR;
  if (size > length - position) size = length - position;
  if (size > wanted) size = wanted;
  copy(data, (char *)sector + position % SECTOR, size);
  position += size;
  return size;
}

static uint64_t system_call(const frame *f) {
  uint64_t a = f->rdi, b = f->rsi, c = f->rdx, d = f->r10;
  switch (f->rax) {
    case __NR_read: return read_input((char *)b, c);
    case __NR_write:
      if (a == 1) tell_host(ANSWERED, *(int64_t *)b);
      return c;
    case __NR_mmap:
      if (d & MAP_SHARED) return ARENA_START;
      return (a = map_anonymous(b)) ? a : (uint64_t)-ENOMEM;
    case __NR_mprotect: return protect(a, b, c != 0), 0;
    case __NR_munmap: return unmap(a, b), 0;
    case __NR_brk:
      if (a - BREAK_START < MEMORY_SIZE / 2) break_size = a - BREAK_START;
      return BREAK_START + break_size;
    case __NR_arch_prctl: return a == ARCH_SET_FS ? set_thread_pointer(b), 0 : (uint64_t)-ENOSYS;
    case __NR_uname: /* older C libraries insist on a release */
      return copy((char *)a + 2 * 65, "6.1.0", 6), 0;
    case __NR_rt_sigaction:
      if (a <= SIGALRM && b) copy(&handlers[a], (void *)b, sizeof *handlers);
      return 0;
    case __NR_clone: return start_thread(f, b, f->r8) ?: (uint64_t)-ENOMEM;
    case __NR_sched_yield:
    case __NR_futex: /* a waiter may be woken for nothing, and then waits again */
    case __NR_sigaltstack: return 0;
    case __NR_setitimer: return set_timer(((uint64_t *)b)[3]), 0;
    case __NR_exit_group: end((int64_t)a);
    default: return (uint64_t)-ENOSYS;
  }
}

/* The handler runs on this stack, and is told only two of the program's registers. */
static void deliver(int signal, const frame *f, uint64_t address) {
  enum { CONTEXT_RSP = 20, CONTEXT_RIP, INFO_ADDRESS = 2 };
  static vector_state vectors;
  static uint64_t context[CONTEXT_RIP + 1], info[INFO_ADDRESS + 1];
  context[CONTEXT_RSP] = f->rsp, context[CONTEXT_RIP] = f->rip, info[INFO_ADDRESS] = address;
  save_vectors(&vectors);
  handlers[signal](signal, info, context);
  restore_vectors(&vectors);
}

_Noreturn static void crash(int signal, const frame *f, uint64_t address) {
  bool is_in_program = f->cs & 3;
  if (handlers[signal] && is_in_program) deliver(signal, f, address);
  end(-signal);
}

void trap(frame *f) {
  uint64_t address;
  __asm__ volatile("mov %%cr2, %0" : "=r"(address));
  if (f->vector == TIMER) {
    deliver(SIGALRM, f, 0);
    acknowledge_timer();
  } else if (f->vector == BAD_OPCODE) {
    if (*(uint16_t *)f->rip != 0x050F) crash(SIGILL, f, 0);
    bool gives_way = f->rax == __NR_sched_yield || f->rax == __NR_futex;
    f->rip += 2;
    f->rax = system_call(f);
    if (gives_way) switch_thread(f);
  } else if (f->vector == PAGE_FAULT && supply_page(address)) {
    switch_thread(f);
  } else {
    bool is_arithmetic = f->vector == DIVISION || f->vector == FLOAT_ERROR;
    crash(is_arithmetic ? SIGFPE : SIGSEGV, f, f->vector == PAGE_FAULT ? address : 0);
  }
}

static void start_traps(void) {
  extern const char trap_entries[];
  static uint64_t gates[VECTORS][2];
  for (size_t i = 0; i < VECTORS; i++) {
    uint64_t entry = (uint64_t)trap_entries + 16 * i;
    gates[i][0] = (entry & 0xFFFF) | 0x10 << 16 | 0x8Eul << 40 | entry >> 16 << 48;
  }
  struct __attribute__((packed)) {
    uint16_t limit;
    void *base;
  } table = {sizeof gates - 1, gates};
  __asm__ volatile("lidt %0" : : "m"(table) : "memory");
}

static void load(const Elf64_Phdr *part) {
  uint64_t lead = part->p_vaddr % PAGE, size = lead + part->p_filesz;
  static char page[PAGE];
  for (uint64_t done = 0; done < size; done += PAGE) {
    disk_read(page, DISK_PROGRAM + part->p_offset - lead + done, PAGE);
    copy((char *)part->p_vaddr - lead + done, page, size - done < PAGE ? size - done : PAGE);
  }
}

void boot(frame *f) {
  static union {
    Elf64_Ehdr elf;
    char bytes[PAGE];
  } head;
  start_traps();
  start_paging();
  start_devices();
  disk_read(&head, DISK_PROGRAM, PAGE);
  const Elf64_Phdr *parts = (const Elf64_Phdr *)(head.bytes + head.elf.e_phoff);
  for (size_t i = 0; i < head.elf.e_phnum; i++)
    if (parts[i].p_type == PT_LOAD) load(&parts[i]);

  /* Every argument is "0": the arena is mapped whatever descriptor and size are asked for. The
   * one variable keeps glibc from string instructions, which Bochs runs a byte at a time. */
  static const char strings[128] =
      "0\0GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x40000000"
      ":glibc.cpu.x86_rep_stosb_threshold=0x40000000";
  uint64_t text = STACK_END - sizeof strings;
  /* clang-format off */
  uint64_t start[18] = {
      3, text, text, text, 0,
      text + 2, 0,
      AT_PHDR, PROGRAM_START + head.elf.e_phoff, AT_PHNUM, head.elf.e_phnum,
      AT_PAGESZ, PAGE, AT_RANDOM, text, AT_NULL};
  /* clang-format on */
  copy((char *)text, strings, sizeof strings);
  copy((char *)text - sizeof start, start, sizeof start);
  f->rip = head.elf.e_entry, f->rsp = text - sizeof start, f->rdx = 0;
  f->cs = 0x23, f->ss = 0x2B, f->flags = 0x202;
}
