/* The guest: a program that runs the library for a Python process, natively or under an emulator.
 * It is never part of the library itself. */
#ifndef QK_GUEST_H
#define QK_GUEST_H

#include "dispatch.h"

/* The first page of the shared arena. The host can read it even after a crash. */
typedef struct qk_guest_status {
  char kernel[64]; /* the kernel that is running, if any */
  char error[256]; /* qkern_last_error() */
  uint32_t pinned_calls;
} qk_guest_status;

extern qk_guest_status *qk_guest;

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
} qk_kernel_info;

/* Describes a target's own nth kernel; QKERN_INVALID_ARGUMENT after the last. */
QKERN_API qkern_status qk_describe_kernel(const qkern_target *target, size_t n,
                                          qk_kernel_info *info);

/* Makes operators use that kernel wherever they can. An n past the last unpins. */
QKERN_API qkern_status qk_pin_kernel(const qkern_target *target, size_t n);

#endif
