/* One thunk for each hook. */
#include "hooks.h"

    .text

/* Thunk n leads to dispatch(n, registers). */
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

    .section .note.GNU-stack, "", @progbits
