/* Threads that work for a library, and that the process does not notice. A forked child has none of them. */
#pragma once
#include <pthread.h>
#include <signal.h>

/* Gives 0 or an errno. The thread takes no signals but its own faults. */
static inline int start_helper_thread(void *(*main)(void *), void *argument) {
    pthread_t made;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS), sigdelset(&all, SIGFPE), sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&made, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? error : pthread_detach(made);
}
