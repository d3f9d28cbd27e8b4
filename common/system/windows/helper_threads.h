/* Threads that work for a library. MinGW supplies POSIX's, and Windows has neither signal masks nor fork. */
#pragma once
#include <pthread.h>
#include <stdbool.h>

static inline bool start_helper_thread(void *(*main)(void *)) {
    pthread_t thread;
    return !pthread_create(&thread, NULL, main, NULL) && !pthread_detach(thread);
}

static inline void call_in_forked_child(void (*forget)(void)) {}
