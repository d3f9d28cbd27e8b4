/* One thunk for each hook. */
#include "handlers/registers.h"
#include "hooks.h"

    .text

/* Thunk n saves the arguments and calls dispatch(n, registers). */
    .balign THUNK_BYTES
    .globl thunks
    .hidden thunks
thunks:
    .set index, 0
    .rept MOST_HOOKS
    mov $index, %r11d
    .byte 0xE9 /* a jump of fixed length, so that the assembler need not try sizes */
    .long enter - . - 4
    .balign THUNK_BYTES
    .set index, index + 1
    .endr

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
    mov %r11d, %edi
    mov %rsp, %rsi
    call dispatch
    mov AT_RESULT(%rsp), %rax
    mov AT_RESULT + 8(%rsp), %rdx
    movq AT_RESULT + 16(%rsp), %xmm0
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
