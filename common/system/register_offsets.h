/* Where registers.S keeps a call's registers. tracer/api/registers.h has the structure. */
#pragma once

#define AT_VECTORS 48
#define AT_STACK 112
#define AT_RESULT 144
#define REGISTERS_BYTES 176
