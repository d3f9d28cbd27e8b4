/* One thunk for each hook. */
#include "assembly.h"
#include "hooks.h"

/* Thunk n leads to dispatch(n, registers). */
    .balign THUNK_BYTES
    internal thunks
    .set index, 0
    .rept MOST_HOOKS
    mov $index, %r11d
    .byte 0xE9 /* a jump of fixed length, so that the assembler need not try sizes */
    .long enter - . - 4
    .balign THUNK_BYTES
    .set index, index + 1
    .endr
