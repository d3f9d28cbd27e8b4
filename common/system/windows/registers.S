/* Between Microsoft's calling convention and `Registers`, in both directions.
 *
 * The first six arguments go to the integer locations, though only four come in registers. So a function that
 * takes only integers and pointers looks as it does under System V.
 */
#include "register_offsets.h"

#define HOME 32 /* the bytes above its return address that a function may use */

    .text
    .globl enter
    .seh_proc enter
enter:
    sub $HOME + REGISTERS_BYTES + 8, %rsp
    .seh_stackalloc HOME + REGISTERS_BYTES + 8
    .seh_endprologue
    .set at, HOME
    .irp register, rcx, rdx, r8, r9
    mov %\register, at(%rsp)
    .set at, at + 8
    .endr
    .irp number, 0, 1, 2, 3
    movq %xmm\number, HOME + AT_VECTORS + 8 * \number(%rsp)
    .endr
    lea HOME + REGISTERS_BYTES + 16 + HOME + 16(%rsp), %rax
    movups -16(%rax), %xmm0
    movups %xmm0, HOME + 32(%rsp)
    mov %rax, HOME + AT_STACK(%rsp)
    mov %r11, %rcx
    lea HOME(%rsp), %rdx
    call dispatch
    mov HOME + AT_RESULT(%rsp), %rax
    movq HOME + AT_RESULT + 16(%rsp), %xmm0
    add $HOME + REGISTERS_BYTES + 8, %rsp
    ret
    .seh_endproc

    .globl invoke
    .seh_proc invoke
invoke:
    push %rbp
    .seh_pushreg %rbp
    push %rbx
    .seh_pushreg %rbx
    mov %rsp, %rbp
    .seh_setframe %rbp, 0
    .seh_endprologue
    mov %rcx, %r11
    mov %rdx, %rbx
    lea HOME + 16(, %r8, 8), %rax
    sub %rax, %rsp
    and $-16, %rsp
    mov AT_STACK(%rbx), %rdx
1:  sub $1, %r8
    jb 2f
    mov (%rdx, %r8, 8), %rax
    mov %rax, HOME + 16(%rsp, %r8, 8)
    jmp 1b
2:  movups 32(%rbx), %xmm0
    movups %xmm0, HOME(%rsp)
    .set at, 0
    .irp register, rcx, rdx, r8, r9
    mov at(%rbx), %\register
    .set at, at + 8
    .endr
    .irp number, 0, 1, 2, 3
    movq AT_VECTORS + 8 * \number(%rbx), %xmm\number
    .endr
    call *%r11
    mov %rax, AT_RESULT(%rbx)
    movq %xmm0, AT_RESULT + 16(%rbx)
    lea (%rbp), %rsp
    pop %rbx
    pop %rbp
    ret
    .seh_endproc
