/* As linux/assembly.h. */
#pragma once
#define READ_ONLY_SECTION .section .rdata, "dr"

    .text

    .macro internal name
    .globl \name
\name:
    .endm

    .macro exported name
    .section .drectve
    .ascii " -export:\name"
    .text
    internal \name
    .endm

    .macro exported_end name
    .endm

    .macro jump_to_imported name
    jmp *__imp_\name(%rip)
    .endm
