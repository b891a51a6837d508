/* The guest: a program that runs the library for a Python process, natively or under an emulator.
 * It is never part of the library itself. */
#ifndef QK_GUEST_H
#define QK_GUEST_H

/* Without its room, since a folder from the first release has it in src/. */
#include "dispatch.h"

#if defined(__x86_64__) /* a signal handler cannot count on QEMU to align its stack */
#define QK_HANDLER __attribute__((force_align_arg_pointer))
#else
#define QK_HANDLER
#endif

/* The first page of the shared arena. The host can read it even after a crash. */
typedef struct qk_guest_status {
  uint32_t touch_front_guard; /* set by the host: which guard an allocation lies against */
  char kernel[64];            /* the kernel that is running, if any */
  char error[256];            /* qkern_last_error() */
  char breach[512];           /* what that kernel did wrong, if the guest stopped for it */
  uint32_t pinned_calls;
  uint32_t interruptions; /* timer signals that arrived inside the pinned kernel */
  uint32_t pool_calls;    /* kernel calls on a thread of the pool */
  uint32_t pool_traps;    /* VNNI instructions that trapped on a thread of the pool */
} qk_guest_status;

extern qk_guest_status *qk_guest;
extern _Thread_local bool qk_is_main_thread;

static inline void qk_count_if_on_pool(uint32_t *counter) {
  if (!qk_is_main_thread) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

typedef struct qk_guest_function {
  const char *name;
  intptr_t (*call)(const uintptr_t *arguments);
} qk_guest_function;

/* Written from the prototypes when the guest is built; ends with a NULL name. */
extern const qk_guest_function qk_guest_functions[];

typedef struct qk_kernel_info {
  char name[64];
  char role[32];
  uint32_t mr, nr, kr;
  uint32_t sums_pairs; /* nonzero if it has that trait */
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

/* checked.c: calls an assembly kernel, and holds it to the calling convention. */
void qk_checked_call(const qk_kernel *kernel, const void *args);
void qk_restart_poison(void);
bool qk_on_kernel_stack(uintptr_t sp);

/* interrupt.c: the same, under the timer if qk_interrupt_kernel has asked for that. */
void qk_interrupted_call(const qk_kernel *kernel, const void *args);

/* avxvnni.c: claims the named target's CPU features, and emulates what this CPU lacks of them. */
void qk_emulate_avxvnni(const char *target);

#endif
