// The assembler's macros for a stub library, whose generated source is `stubs_begin` and a `stub` for each export.
#include "assembly.h"

    .macro stubs_begin
    .balign 32
    internal first_stub
    .endm

// Stubs are 32 bytes apart. Each begins with room for a recorder's hook, and passes its Export in r11.
    .macro stub name, broken, cuda, kind
    READ_ONLY_SECTION
1:  .asciz "\name"
    .data
    .balign 8
2:  .quad 1b, 0
    .long \broken
    .short \cuda, \kind
    .text
    .balign 32
    exported \name
    .fill 16, 1, 0x90
    lea 2b(%rip), %r11
    jump_to_imported zluda_trace_enter
    exported_end \name
    .endm
