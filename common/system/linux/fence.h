/* A memory fence in every thread of the process at once, so that the others need none of their own. */
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FENCE_THREADS = 8, REGISTER_FOR_FENCES = 16 }; /* of membarrier */

/* False if the system has none. It leaves errno alone. */
static inline bool prepare_thread_fences(void) {
    int saved = errno;
    bool works = !syscall(SYS_membarrier, REGISTER_FOR_FENCES, 0, 0);
    errno = saved;
    return works;
}

static inline void fence_all_threads(void) { syscall(SYS_membarrier, FENCE_THREADS, 0, 0); }
