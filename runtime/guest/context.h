/* The registers of the code that a signal has interrupted. */
#ifndef QK_CONTEXT_H
#define QK_CONTEXT_H

#include <signal.h>

#if defined(__x86_64__)
#define STACK_POINTER(context) (context)->uc_mcontext.gregs[REG_RSP]
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.gregs[REG_RIP]
#elif defined(__aarch64__)
#define STACK_POINTER(context) (context)->uc_mcontext.sp
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.pc
#elif defined(__arm__)
#define STACK_POINTER(context) (context)->uc_mcontext.arm_sp
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.arm_pc
#else
#define STACK_POINTER(context) ((void)(context), 0)
#define PROGRAM_COUNTER(context) ((void)(context), 0)
#endif

#endif
