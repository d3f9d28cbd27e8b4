/* The process that a library of ours finds itself in. */
#pragma once
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int process_id(void) { return getpid(); }
static inline int thread_id(void) { return syscall(SYS_gettid); }

/* Whether the system has ended all other threads, wherever they were, as Windows does before DLLs clean up. */
static inline bool is_last_thread_at_exit(void) { return false; }

/* Of the environment. One that is not set gives false, and leaves `value` alone. */
static inline bool read_variable(const char *name, char *value, size_t size) {
    const char *found = getenv(name);
    if (found) snprintf(value, size, "%s", found);
    return found;
}

/* The calling thread's. They are left alone if the system does not say. */
static inline void find_stack(uintptr_t *low, uintptr_t *high) {
    pthread_attr_t attributes;
    void *start;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    if (!pthread_attr_getstack(&attributes, &start, &size)) *low = (uintptr_t)start, *high = *low + size;
    pthread_attr_destroy(&attributes);
}

/* Of the heap that `brk` grows, all of which can be read: the 47th field. 0 if the system does not say. */
static inline uintptr_t heap_start(void) {
    char text[2048] = "";
    int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    const char *at = read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(file);
    for (int field = 2; at && field < 47; field++) at = strchr(at + 1, ' ');
    return at ? strtoul(at, NULL, 10) : 0;
}

static inline uintptr_t heap_end(void) { return (uintptr_t)sbrk(0); }
