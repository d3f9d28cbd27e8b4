// Where a function of a statically linked math library leads. r10 has a stub library's path, and r11 the
// function's name. The library is opened only now, since nothing can be while the loader is bringing in a module.
    .section .note.GNU-stack, "", @progbits
    .text
    .globl zluda_trace_enter_lazily
    .type zluda_trace_enter_lazily, @function
zluda_trace_enter_lazily:
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    push %\register
    .endr
    sub $136, %rsp
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 16 * \n(%rsp)
    .endr
    mov %r10, %rdi
    mov %r11, %rsi
    call find_stub
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 * \n(%rsp), %xmm\n
    .endr
    add $136, %rsp
    .irp register, r9, r8, rcx, rdx, rsi, rdi
    pop %\register
    .endr
    jmp *%rax
