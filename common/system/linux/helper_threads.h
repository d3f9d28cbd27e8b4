/* Threads that work for a library, and that the process does not notice. */
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

static inline bool start_helper_thread(void *(*main)(void *)) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(&thread, NULL, main, NULL) && !pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

/* A forked child has none of them. */
static inline void call_in_forked_child(void (*forget)(void)) { pthread_atfork(NULL, NULL, forget); }
