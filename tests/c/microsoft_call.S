// System V entry points for kernels of the Microsoft ABI. Each sets every register that its kernel
// must preserve, and traps if one comes back changed. names.h lists them as KERNEL(name).
    .intel_syntax noprefix
    .text

#define KERNEL(name) .globl name; name: lea rax, [rip + microsoft_##name]; jmp checked_call
#include "names.h"

checked_call:
    .irp reg, rbx, rbp, r12, r13, r14, r15
    push \reg
    .endr
    sub rsp, 40  // the callee's home area, and alignment
    mov rcx, rdi
    .set n, 0
    .irp reg, rbx, rbp, rsi, rdi, r12, r13, r14, r15
    mov \reg, [rip + patterns + n]
    .set n, n + 8
    .endr
    .irp i, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movdqu xmm\i, [rip + patterns + 16 * \i]
    .endr

    call rax

    .set n, 0
    .irp reg, rbx, rbp, rsi, rdi, r12, r13, r14, r15
    cmp \reg, [rip + patterns + n]
    jne clobbered
    .set n, n + 8
    .endr
    .irp i, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    pcmpeqb xmm\i, [rip + patterns + 16 * \i]
    pmovmskb eax, xmm\i
    cmp eax, 0xFFFF
    jne clobbered
    .endr
    add rsp, 40
    .irp reg, r15, r14, r13, r12, rbp, rbx
    pop \reg
    .endr
    ret
clobbered:
    ud2

    .section .rodata
    .p2align 4
patterns:
    .set n, 0
    .rept 256
    .byte (n * 37 + 11) & 255
    .set n, n + 1
    .endr

    .section .note.GNU-stack, "", %progbits
