/* What all the tables share: the lock, the state of each thread, and the numbering of steps. */
#include <pthread.h>

#include "tables.h"

__thread Thread thread;
bool program_has_threads;

static pthread_mutex_t tables = PTHREAD_MUTEX_INITIALIZER;

void lock(void) { pthread_mutex_lock(&tables); }
bool try_lock(void) { return !pthread_mutex_trylock(&tables); }
void unlock(void) { pthread_mutex_unlock(&tables); }

uint64_t new_step(void) {
    uint64_t step = next_id(SESSION_STEPS);
    if (!thread.first_step) thread.first_step = step;
    return step;
}

uint64_t plain_step(uint64_t call, enum StepKind kind) {
    uint64_t step = new_step();
    emit(EVENT_STEP, WORDS(step, call, kind), NULL, 0);
    return step;
}

void tables_after_fork(void) {
    tables = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    allocations = (Allocations){0};
    thread = (Thread){0};
}
