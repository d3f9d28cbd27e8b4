/* Private pages of zeros, which take no memory until they are touched. */
#pragma once
#include <stddef.h>

/* Not from windows.h, whose macros take many plain names. */
__declspec(dllimport) void *VirtualAlloc(void *start, size_t bytes, unsigned long how, unsigned long access);
__declspec(dllimport) int VirtualFree(void *start, size_t bytes, unsigned long how);

enum { PAGES_COMMIT = 0x1000, PAGES_RESERVE = 0x2000, PAGES_RELEASE = 0x8000, PAGES_READ_WRITE = 4 };

static inline void *map_pages(size_t bytes) {
    return VirtualAlloc(NULL, bytes, PAGES_RESERVE | PAGES_COMMIT, PAGES_READ_WRITE);
}

static inline void *map_small_pages(size_t bytes) { return map_pages(bytes); }

static inline void unmap_pages(void *start, size_t bytes) { VirtualFree(start, 0, PAGES_RELEASE); }
