/* A call's registers, which registers.S saves and loads for the agent and for the stubs. */
#pragma once

#include "marshal.h"
#include "register_offsets.h"

typedef struct {
    union {
        ApiFrame frame;
        uint64_t room[18];
    };
    uint64_t result[4]; /* rax, rdx, xmm0 and xmm1 */
} Registers;

_Static_assert(offsetof(Registers, frame.stack) == AT_STACK && offsetof(Registers, result) == AT_RESULT, "offsets");
_Static_assert(sizeof(Registers) == REGISTERS_BYTES, "size");

__attribute__((visibility("hidden"))) void invoke(void *function, Registers *registers, size_t stack_words);
