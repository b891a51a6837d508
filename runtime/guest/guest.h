/* The guest: a program that runs the library for a Python process, natively or under an emulator.
 * It is never part of the library itself. */
#ifndef QK_GUEST_H
#define QK_GUEST_H

/* Without its room, since a folder from the first release has it in src/. */
#include "dispatch.h"
/* These are the guest's own. */
#include "functions.h"
#include "singles.h"

#if defined(__x86_64__) /* a signal handler cannot count on QEMU to align its stack */
#define QK_HANDLER __attribute__((force_align_arg_pointer))
#else
#define QK_HANDLER
#endif

/* The start of the shared arena. The host can read it even after a crash. */
typedef struct qk_guest_status {
  /* The host sets these four before each call. */
  uint32_t touch_front_guard; /* which guard an allocation lies against */
  uint32_t gap;               /* the bytes between the two, to measure an overrun */
  uint32_t poison;            /* chooses the rubbish in the next kernel's registers */
  uint32_t keeps_log;
  char kernel[64];  /* the kernel that is running, if any */
  char error[256];  /* qkern_last_error() */
  char breach[512]; /* what that kernel did wrong, if the guest stopped for it */
  uint32_t pinned_calls;
  uint32_t interruptions;        /* timer signals that arrived inside the pinned kernel */
  uint32_t pool_calls;           /* kernel calls on a thread of the pool */
  uint32_t pool_traps;           /* VNNI instructions that trapped on a thread of the pool */
  uint32_t logged;               /* entries so far; the log holds the last QK_LOG_LENGTH */
  uint32_t crashed;              /* nonzero if it did so in a kernel, and the rest is set */
  uint32_t jumped_away, padding; /* nonzero if it could not fetch the instruction */
  uint64_t crash_offset;         /* of the instruction, from the kernel's entry */
  uint64_t crash_address;        /* that it could not touch */
} qk_guest_status;

/* The log follows the status. It lets the host explain a failure. */
enum { QK_LOG_START = 4096, QK_LOG_LENGTH = 1020, QK_BUFFERS_START = 1 << 20 };

typedef struct qk_log_entry {
  char name[64];     /* a kernel's, or "allocation" or "stack" */
  uint8_t data[960]; /* its arguments, or a qk_logged_block */
} qk_log_entry;

typedef struct qk_logged_block {
  uintptr_t start;
  size_t size;
} qk_logged_block;

void qk_log(const char *name, const void *data, size_t size);

extern qk_guest_status *qk_guest;
extern _Thread_local bool qk_is_main_thread;

static inline void qk_count_if_on_pool(uint32_t *counter) {
  if (!qk_is_main_thread) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

typedef struct qk_kernel_info {
  char name[64];
  char role[32], algorithm[16];
  uint32_t mr, nr, kr;
  uint32_t sums_pairs, byte_cells; /* nonzero if it has that trait */
} qk_kernel_info;

/* Describes a target's own nth kernel; QKERN_INVALID_ARGUMENT after the last. */
QKERN_API qkern_status qk_describe_kernel(const qkern_target *target, size_t n,
                                          qk_kernel_info *info);

/* Makes operators use that kernel wherever they can. An n past the last unpins. */
QKERN_API qkern_status qk_pin_kernel(const qkern_target *target, size_t n);

/* Runs each of the pinned kernel's next `calls` up to `repeats` times, until a timer signal has
 * arrived inside it. With `signals` zero it repeats a few times and no signal comes. */
QKERN_API qkern_status qk_interrupt_kernel(size_t calls, size_t repeats, size_t signals);

/* Ends the guest, blaming the running kernel: the message continues a sentence about it. */
_Noreturn void qk_breach(const char *format, ...) __attribute__((format(__printf__, 1, 2)));

/* Lets that process, and those that it starts, attach to this one. */
QKERN_API qkern_status qk_allow_debugger(size_t pid);

/* checked.c: calls an assembly kernel, and holds it to the calling convention. */
void qk_checked_call(const qk_callee *kernel, const void *args);
bool qk_on_kernel_stack(uintptr_t sp);

/* interrupt.c: the same, under the timer if qk_interrupt_kernel has asked for that. */
void qk_interrupted_call(const qk_callee *kernel, const void *args);

/* crash.c: tells the host where the running kernel has failed. */
extern _Thread_local volatile uintptr_t qk_running_entry;
extern _Thread_local volatile uintptr_t
    qk_emulated_instruction; /* if a handler is executing one for it */
void qk_note_crash(uintptr_t instruction, uintptr_t address);

/* avxvnni.c: claims the named target's CPU features, and emulates what this CPU lacks of them. */
void qk_emulate_avxvnni(const char *target);

#endif
