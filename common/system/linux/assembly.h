/* What the assembler is told differently for ELF and for PE. It starts the file in .text. */
#pragma once
#define READ_ONLY_SECTION .section .rodata

    .section .note.GNU-stack, "", @progbits
    .text

/* A label for the library's other files. */
    .macro internal name
    .globl \name
    .hidden \name
\name:
    .endm

/* These two go around an exported function that leaves the stack alone. */
    .macro exported name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm

    .macro exported_end name
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro jump_to_imported name
    jmp *\name@GOTPCREL(%rip)
    .endm
