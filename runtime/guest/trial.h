/* One checked call, as checked.c and the assembly in trial.S both see it. */
#ifndef QK_TRIAL_H
#define QK_TRIAL_H

/* The thread's qk_trial is an array of words. These go in: */
#define TRIAL_KERNEL 0
#define TRIAL_ARGS 1
#define TRIAL_STACK 2  /* the stack pointer to call with */
#define TRIAL_POISON 3 /* points to what the registers start with */
#define TRIAL_WIDTH 4  /* x86: the bytes in this CPU's vectors */
/* These come out: */
#define TRIAL_HOME 5 /* the wrapper's own stack pointer */
#define TRIAL_STACK_AFTER 6
#define TRIAL_FLAGS_AFTER 7
#define TRIAL_CONTROL 8 /* the float control bits; x86 has the x87's above MXCSR */
#define TRIAL_CONTROL_AFTER 9
#define TRIAL_GENERAL 10 /* the callee-saved registers, by number */
#define TRIAL_VECTORS 42 /* ARM: d8-d15. x86: the upper halves of ymm0-ymm15 */
#define TRIAL_WORDS 74

/* The poison, in bytes: a word for each general register by number, and then */
#define POISON_FLAGS 256
#define POISON_VECTORS 320 /* ARM: one after another. x86: 64 bytes apart */
#define POISON_SIZE (POISON_VECTORS + 32 * 64)

#endif
