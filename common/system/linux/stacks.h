/* Switching stacks under the System V calling convention. It defines `switch_stack(void **save, void *to)`, so
 * include it in one file only.
 */
#pragma once

__asm__(".text\n"
        ".globl switch_stack\n.hidden switch_stack\n.type switch_stack, @function\n"
        "switch_stack:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".globl start_fiber\n.hidden start_fiber\n.type start_fiber, @function\n"
        "start_fiber:\n"
        "  mov %r15, %rdi\n"
        "  call *%r14\n"
        "  ud2\n");
void start_fiber(void);

/* What to switch to for a call of `main(argument)`, which must not return, on the stack below `top`. */
static inline void *prepare_stack(void *top, void *bottom, void *main, void *argument) {
    void **frame = (void **)top - 7;
    frame[0] = argument, frame[1] = main, frame[6] = start_fiber;
    return frame;
}
