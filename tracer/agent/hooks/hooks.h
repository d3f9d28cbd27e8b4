/* What thunks.S and the C code must agree on. */
#pragma once

#define MOST_HOOKS 32768
#define THUNK_BYTES 16
#define AT_STACK 112
#define AT_RESULT 144
#define REGISTERS_BYTES 168
