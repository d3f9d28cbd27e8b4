/* Marks what a library exports. */
#pragma once
#define EXPORT __declspec(dllexport)

/* MinGW's every header defines this plain word. */
#include <_mingw.h>
#undef UNALIGNED
