// The assembler's macros for a stub library, whose generated source is `stubs_begin` and a `stub` for each export.

    .macro stubs_begin
    .section .note.GNU-stack, "", @progbits
    .text
    .balign 32
    .globl first_stub
    .hidden first_stub
first_stub:
    .endm

// Stubs are 32 bytes apart. Each begins with room for a recorder's hook, and passes its Export in r11.
    .macro stub name, broken, cuda, kind
    .section .rodata
1:  .asciz "\name"
    .data
    .balign 8
2:  .quad 1b, 0
    .long \broken
    .short \cuda, \kind
    .text
    .balign 32
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .fill 16, 1, 0x90
    lea 2b(%rip), %r11
    jmp *zluda_trace_enter@GOTPCREL(%rip)
    .cfi_endproc
    .size \name, . - \name
    .endm
