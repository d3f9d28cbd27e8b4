/* Between the calling convention and `Registers`, in both directions. */
#include "register_offsets.h"

    .text

/* Jumped to in place of a function: saves its arguments, calls dispatch(r11, registers), and returns the result. */
    .globl enter
    .hidden enter
enter:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $REGISTERS_BYTES, %rsp
    and $-16, %rsp
    .set at, 0
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    mov %\register, at(%rsp)
    .set at, at + 8
    .endr
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
    movq %xmm\number, at(%rsp)
    .set at, at + 8
    .endr
    lea 16(%rbp), %r10
    mov %r10, AT_STACK(%rsp)
    mov %r11, %rdi
    mov %rsp, %rsi
    call dispatch
    mov AT_RESULT(%rsp), %rax
    mov AT_RESULT + 8(%rsp), %rdx
    movq AT_RESULT + 16(%rsp), %xmm0
    movq AT_RESULT + 24(%rsp), %xmm1
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc

    .globl invoke
    .hidden invoke
invoke:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    push %rsi
    mov %rdi, %r11
    mov %rsi, %r10
    lea (, %rdx, 8), %rax
    sub %rax, %rsp
    and $-16, %rsp
    mov AT_STACK(%r10), %rsi
1:  sub $1, %rdx
    jb 2f
    mov (%rsi, %rdx, 8), %rax
    mov %rax, (%rsp, %rdx, 8)
    jmp 1b
2:  .set at, 0
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    mov at(%r10), %\register
    .set at, at + 8
    .endr
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
    movq at(%r10), %xmm\number
    .set at, at + 8
    .endr
    mov $8, %eax /* for a variadic function: any vector register may hold an argument */
    call *%r11
    mov -8(%rbp), %r10
    mov %rax, AT_RESULT(%r10)
    mov %rdx, AT_RESULT + 8(%r10)
    movq %xmm0, AT_RESULT + 16(%r10)
    movq %xmm1, AT_RESULT + 24(%r10)
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
