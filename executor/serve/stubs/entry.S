// Between the calling convention and the locations of tracer/api/abi.py, in both directions.
    .section .note.GNU-stack, "", @progbits
    .text

// Every stub jumps here. Builds an ApiFrame, and returns dispatch(export, frame).
    .globl zluda_trace_enter
    .type zluda_trace_enter, @function
zluda_trace_enter:
    .cfi_startproc
    sub $136, %rsp
    .cfi_adjust_cfa_offset 136
    mov %rdi, 0(%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp)
    mov %r8, 32(%rsp)
    mov %r9, 40(%rsp)
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq %xmm\n, 48 + 8 * \n(%rsp)
    .endr
    lea 144(%rsp), %rax
    mov %rax, 112(%rsp)
    movq $0, 120(%rsp)
    movq $0, 128(%rsp)
    mov %r11, %rdi
    mov %rsp, %rsi
    call dispatch
    add $136, %rsp
    .cfi_adjust_cfa_offset -136
    ret
    .cfi_endproc
    .size zluda_trace_enter, . - zluda_trace_enter

// invoke(function, locations, count)
    .globl invoke
    .hidden invoke
    .type invoke, @function
invoke:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    mov %rdi, %r11
    mov %rsi, %r10
    test $1, %dl
    jz 1f
    push %rax  // the stack is aligned to 16 bytes at the call
1:  cmp $14, %rdx
    jbe 2f
    dec %rdx
    push (%r10, %rdx, 8)
    jmp 1b
2:  mov 0(%r10), %rdi
    mov 8(%r10), %rsi
    mov 16(%r10), %rdx
    mov 24(%r10), %rcx
    mov 32(%r10), %r8
    mov 40(%r10), %r9
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq 48 + 8 * \n(%r10), %xmm\n
    .endr
    call *%r11
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size invoke, . - invoke
