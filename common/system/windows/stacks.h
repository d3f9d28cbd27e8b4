/* Switching stacks under Microsoft's calling convention. It defines `switch_stack(void **save, void *to)`, so
 * include it in one file only.
 *
 * Windows checks the stack pointer against the bounds in the thread's record, so those are switched too.
 */
#pragma once

__asm__(".text\n"
        ".globl switch_stack\n"
        "switch_stack:\n"
        "  sub $168, %rsp\n"
        "  .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n  movups %xmm\\n, 16 * (\\n - 6)(%rsp)\n  .endr\n"
        "  push %rsi; push %rdi; push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  pushq %gs:8; pushq %gs:16\n"
        "  mov %rsp, (%rcx)\n"
        "  mov %rdx, %rsp\n"
        "  popq %gs:16; popq %gs:8\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rdi; pop %rsi\n"
        "  .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n  movups 16 * (\\n - 6)(%rsp), %xmm\\n\n  .endr\n"
        "  add $168, %rsp\n"
        "  ret\n"
        ".globl start_fiber\n"
        "start_fiber:\n"
        "  mov %r15, %rcx\n"
        "  sub $32, %rsp\n"
        "  call *%r14\n"
        "  ud2\n");
void start_fiber(void);

static inline void *prepare_stack(void *top, void *bottom, void *main, void *argument) {
    void **frame = (void **)top - 32;
    frame[0] = bottom, frame[1] = top, frame[2] = argument, frame[3] = main, frame[31] = start_fiber;
    return frame;
}
