// From reset to 64-bit C, and the way in and out of every trap.
#define ROM 0xF0000
#define PAGE_TABLES 0x1000 // four levels, and then the two of the window on all memory
#define TASK_STATE 0x8000
#define STACK 0x90000

    .section .boot, "ax"
    .code16
start:
    cli
    lgdtl       %cs:segments_pointer - start
    mov         $0x11, %eax                 // protected mode
    mov         %eax, %cr0
    ljmpl       $0x08, $protected

    .code32
protected:
    mov         $0x18, %eax
    mov         %eax, %ds
    mov         %eax, %es
    mov         %eax, %ss
    movl        $PAGE_TABLES + 0x1007, PAGE_TABLES
    movl        $PAGE_TABLES + 0x2007, PAGE_TABLES + 0x1000
    movl        $0x83, PAGE_TABLES + 0x2000 // the first 2 MB, out of the program's reach
    mov         $PAGE_TABLES, %eax
    mov         %eax, %cr3
    mov         $0x40620, %eax              // PAE, SSE, XSAVE
    mov         %eax, %cr4
    mov         $0xC0000080, %ecx           // long mode; `syscall` stays off, so it traps
    mov         $0x100, %eax
    xor         %edx, %edx
    wrmsr
    mov         $0x80000033, %eax           // paging
    mov         %eax, %cr0
    ljmp        $0x10, $long_mode

    .code64
long_mode:
    mov         $STACK, %esp
    mov         %rsp, TASK_STATE + 4
    mov         $0x30, %eax
    ltr         %ax
    xor         %ecx, %ecx                  // x87, SSE, AVX and AVX-512 state
    mov         $0xE7, %eax
    xsetbv
    fninit
    sub         $22 * 8, %rsp               // a trap frame, for `boot` to fill in
    mov         %rsp, %rdi
    call        boot
    jmp         resume

    .globl trap_entries
    .p2align 4
trap_entries:
    .set vector, 0
    .rept 33
    .p2align 4
    .if vector != 8 && vector != 17 && (vector < 10 || vector > 14)
    push        $0                          // these come with no error code
    .endif
    push        $vector
    jmp         enter
    .set vector, vector + 1
    .endr
enter:
    .irp name, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
    push        %\name
    .endr
    cld
    mov         %rsp, %rdi
    call        trap
resume:
    .irp name, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    pop         %\name
    .endr
    add         $16, %rsp
    iretq

    .p2align 3
segments:
    .quad 0
    .quad 0x00CF9B000000FFFF                // 0x08: 32-bit code
    .quad 0x00AF9B000000FFFF                // 0x10: 64-bit code
    .quad 0x00CF93000000FFFF                // 0x18: data
    .quad 0x00AFFB000000FFFF                // 0x20: the program's code
    .quad 0x00CFF3000000FFFF                // 0x28: its data
    .quad 0x0000890000000067 + (TASK_STATE << 16), 0
segments_pointer:
    .word segments_pointer - segments - 1
    .long segments

    .section .reset, "ax"
    .code16
    ljmp        $ROM >> 4, $0
