// void qk_run_trial(void)
//
// Fills every register with poison, calls the kernel on a stack of its own, and records what it
// left. No register can be trusted after the call, so the record is found through the thread pointer.
#include "trial.h"

    .text
    .globl qk_run_trial
    .type qk_run_trial, %function
    .p2align 4

#if defined(__x86_64__)

#define TRIAL(word) %fs:qk_trial@tpoff + 8 * (word)
#define LOW 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define HIGH 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31

qk_run_trial:
    .irp name, rbx, rbp, r12, r13, r14, r15
    push        %\name
    .endr
    mov         %rsp, TRIAL(TRIAL_HOME)
    stmxcsr     TRIAL(TRIAL_CONTROL)
    fnstcw      TRIAL(TRIAL_CONTROL) + 4
    mov         TRIAL(TRIAL_POISON), %rax
    cmpq        $32, TRIAL(TRIAL_WIDTH)
    ja          .Lpoison_zmm
    je          .Lpoison_ymm
    .irp n, LOW
    movdqu      POISON_VECTORS + 64 * \n(%rax), %xmm\n
    .endr
    jmp         .Lpoison_general
.Lpoison_ymm:
    .irp n, LOW
    vmovdqu     POISON_VECTORS + 64 * \n(%rax), %ymm\n
    .endr
    jmp         .Lpoison_general
.Lpoison_zmm:
    .irp n, LOW, HIGH
    vmovdqu64   POISON_VECTORS + 64 * \n(%rax), %zmm\n
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kmovq       POISON_FLAGS + 8 * \n(%rax), %k\n
    .endr
.Lpoison_general:
    mov         POISON_FLAGS(%rax), %ecx
    and         $0x8D5, %ecx                // the arithmetic flags
    push        %rcx
    popfq
    mov         8 * 1(%rax), %rcx
    mov         8 * 2(%rax), %rdx
    mov         8 * 3(%rax), %rbx
    mov         8 * 5(%rax), %rbp
    mov         8 * 6(%rax), %rsi
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    mov         8 * \n(%rax), %r\n
    .endr
    mov         (%rax), %rax
    mov         TRIAL(TRIAL_ARGS), %rdi
    mov         TRIAL(TRIAL_STACK), %rsp

    call        *TRIAL(TRIAL_KERNEL)

    mov         %rsp, TRIAL(TRIAL_STACK_AFTER)
    mov         TRIAL(TRIAL_HOME), %rsp
    pushfq
    popq        TRIAL(TRIAL_FLAGS_AFTER)
    cld
    stmxcsr     TRIAL(TRIAL_CONTROL_AFTER)
    fnstcw      TRIAL(TRIAL_CONTROL_AFTER) + 4
    mov         %rbx, TRIAL(TRIAL_GENERAL + 3)
    mov         %rbp, TRIAL(TRIAL_GENERAL + 5)
    .irp n, 12, 13, 14, 15
    mov         %r\n, TRIAL(TRIAL_GENERAL + \n)
    .endr
    cmpq        $32, TRIAL(TRIAL_WIDTH)
    jb          .Lreturn
    .irp n, LOW
    vextractf128 $1, %ymm\n, TRIAL(TRIAL_VECTORS + 2 * \n)
    .endr
    vzeroupper
.Lreturn:
    .irp name, r15, r14, r13, r12, rbp, rbx
    pop         %\name
    .endr
    ret

#elif defined(__aarch64__)

#define TRIAL(word) [x0, #8 * (word)]
#define KEPT 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29

.macro find_trial
    mrs         x0, tpidr_el0
    add         x0, x0, #:tprel_hi12:qk_trial, lsl #12
    add         x0, x0, #:tprel_lo12_nc:qk_trial
.endm

qk_run_trial:
    sub         sp, sp, #176
    .irp n, KEPT, 30
    str         x\n, [sp, #8 * (\n - 10)]
    .endr
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    str         d\n, [sp, #8 * (\n - 8)]
    .endr
    find_trial
    mov         x1, sp
    str         x1, TRIAL(TRIAL_HOME)
    mrs         x1, fpcr
    str         x1, TRIAL(TRIAL_CONTROL)
    ldr         x30, TRIAL(TRIAL_POISON)
    add         x1, x30, #POISON_VECTORS
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, KEPT, 30, 31
    ldr         q\n, [x1, #16 * \n]
    .endr
    ldr         w1, [x30, #POISON_FLAGS]
    and         w1, w1, #0xF0000000
    msr         nzcv, x1
    ldr         x1, TRIAL(TRIAL_STACK)
    mov         sp, x1
    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, KEPT
    ldr         x\n, [x30, #8 * \n]
    .endr
    ldr         x30, TRIAL(TRIAL_KERNEL)
    ldr         x0, TRIAL(TRIAL_ARGS)

    blr         x30

    find_trial
    mov         x1, sp
    str         x1, TRIAL(TRIAL_STACK_AFTER)
    ldr         x1, TRIAL(TRIAL_HOME)
    mov         sp, x1
    mrs         x1, fpcr
    str         x1, TRIAL(TRIAL_CONTROL_AFTER)
    .irp n, KEPT
    str         x\n, TRIAL(TRIAL_GENERAL + \n)
    .endr
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    str         d\n, TRIAL(TRIAL_VECTORS + \n - 8)
    ldr         d\n, [sp, #8 * (\n - 8)]
    .endr
    .irp n, KEPT, 30
    ldr         x\n, [sp, #8 * (\n - 10)]
    .endr
    add         sp, sp, #176
    ret

#elif defined(__arm__)

#define TRIAL(word) [r0, #4 * (word)]

.macro find_trial
    mrc         p15, 0, r0, c13, c0, 3
    ldr         r1, .Ltrial_offset
    add         r0, r0, r1
.endm

    .syntax unified
    .arch armv7-a
    .fpu neon
    .arm
qk_run_trial:
    push        {r4-r11, lr}
    vpush       {d8-d15}
    find_trial
    str         sp, TRIAL(TRIAL_HOME)
    vmrs        r1, fpscr
    str         r1, TRIAL(TRIAL_CONTROL)
    ldr         lr, TRIAL(TRIAL_POISON)
    add         r1, lr, #POISON_VECTORS
    vldmia      r1!, {d0-d15}
    vldmia      r1, {d16-d31}
    ldr         r1, [lr, #POISON_FLAGS]
    msr         APSR_nzcvq, r1
    ldr         sp, TRIAL(TRIAL_STACK)
    ldmib       lr, {r1-r12}
    ldr         lr, TRIAL(TRIAL_KERNEL)
    ldr         r0, TRIAL(TRIAL_ARGS)

    blx         lr

    find_trial
    str         sp, TRIAL(TRIAL_STACK_AFTER)
    ldr         sp, TRIAL(TRIAL_HOME)
    vmrs        r1, fpscr
    str         r1, TRIAL(TRIAL_CONTROL_AFTER)
    add         r1, r0, #4 * (TRIAL_GENERAL + 4)
    stmia       r1, {r4-r11}
    add         r1, r0, #4 * TRIAL_VECTORS
    vstmia      r1, {d8-d15}
    vpop        {d8-d15}
    pop         {r4-r11, pc}
.Ltrial_offset:
    .word       qk_trial(tpoff)

#else

qk_run_trial:                               // only portable kernels run here, and never through this

#endif

    .section .note.GNU-stack, "", %progbits
