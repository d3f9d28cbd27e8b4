// Every stub jumps here, also from the other libraries, and so comes to `dispatch`.
    .section .note.GNU-stack, "", @progbits
    .text
    .globl zluda_trace_enter
    .type zluda_trace_enter, @function
zluda_trace_enter:
    jmp enter
