/* Private pages of zeros, which take no memory until they are touched. */
#pragma once
#include <stddef.h>
#include <sys/mman.h>

/* Null if there is no room. */
static inline void *map_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* For memory of which little is touched. */
static inline void *map_small_pages(size_t bytes) {
    void *start = map_pages(bytes);
    if (start) madvise(start, bytes, MADV_NOHUGEPAGE);
    return start;
}

static inline void unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }
