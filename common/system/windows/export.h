/* As linux/export.h. */
#pragma once
#define EXPORT __declspec(dllexport)
#define VECTORISED

/* MinGW's every header defines this plain word. */
#include <_mingw.h>
#undef UNALIGNED

#define BEGIN_READ_ONLY ".section .rdata, \"dr\"\n"
#define END_READ_ONLY ".text\n"
