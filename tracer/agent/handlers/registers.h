/* The layout of `Registers`, for assembly. */
#pragma once

#define AT_STACK 112
#define AT_RESULT 144
#define REGISTERS_BYTES 168
