/* Just enough of Linux to run the ordinary guest program in Bochs. See _backends/bochs.py. */
#ifndef QK_MACHINE_H
#define QK_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PAGE = 4096, SECTOR = 512 };
#define MEMORY_SIZE (512ul << 20)
#define ARENA_SIZE (1ul << 30)

/* The disk is the host's shared memory: a mailbox, the arena, and the program's file. */
#define DISK_MAILBOX 0ul
#define DISK_ARENA (1ul << 20)
#define DISK_PROGRAM (DISK_ARENA + ARENA_SIZE)

/* The program's addresses. Below the arena are its code, its break and its stack. */
#define PROGRAM_START 0x400000ul
#define BREAK_START (1ul << 30)
#define STACK_END (1ul << 31)
#define ARENA_START (1ul << 32)
#define MAPPINGS_START (1ul << 40)

/* The program's registers, as boot.S leaves them on the stack at a trap. */
typedef struct {
  uint64_t rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15;
  uint64_t vector, error, rip, cs, flags, rsp, ss;
} frame;

typedef struct {
  _Alignas(64) char bytes[PAGE];
} vector_state;

/* devices.c */
void disk_read(void *data, uint64_t offset, size_t size); /* whole sectors */
void disk_write(const void *data, uint64_t offset, size_t size);
void ring_host(void);
void wait_for_host(void);
void start_devices(void);
void set_timer(uint64_t microseconds);
void acknowledge_timer(void);
void write_msr(uint32_t number, uint64_t value);

/* paging.c */
void start_paging(void);
bool supply_page(uint64_t address);  /* false if the program may not touch it */
uint64_t map_anonymous(size_t size); /* 0 if there is no room */
void protect(uint64_t address, size_t size, bool accessible);
void unmap(uint64_t address, size_t size);
void return_arena(void); /* writes back what changed, and forgets the rest */

/* threads.c */
void set_thread_pointer(uint64_t address);
uint64_t start_thread(const frame *parent, uint64_t stack,
                      uint64_t thread_pointer); /* 0: no room */
void switch_thread(frame *running);

static inline void save_vectors(vector_state *state) {
  __asm__ volatile("xsave %0" : "+m"(*state) : "a"(-1), "d"(-1));
}

static inline void restore_vectors(const vector_state *state) {
  __asm__ volatile("xrstor %0" : : "m"(*state), "a"(-1), "d"(-1));
}

static inline void copy(void *to, const void *from, size_t size) {
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

#endif
