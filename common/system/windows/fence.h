/* As linux/fence.h. */
#pragma once
#include <stdbool.h>

__declspec(dllimport) void __stdcall FlushProcessWriteBuffers(void);

static inline bool prepare_thread_fences(void) { return true; }
static inline void fence_all_threads(void) { FlushProcessWriteBuffers(); }
