/* Time. */
#pragma once
#include <errno.h>
#include <stdint.h>
#include <time.h>

/* The same in every process, and as Python's `time.perf_counter_ns`. */
static inline uint64_t monotonic_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* It leaves errno alone. */
static inline void sleep_ns(uint64_t nanoseconds) {
    int saved = errno;
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
    errno = saved;
}
