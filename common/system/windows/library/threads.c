/* pthread.h, sched.h and helper_threads.h. */
#include <errno.h>
#include <stdint.h>
#include <windows.h>

#include "helper_threads.h"

enum { MOST_KEYS = 8 };

static void (*destructors[MOST_KEYS])(void *);
static unsigned key_count;
static __thread void *values[MOST_KEYS];

static int is_held_again(pthread_mutex_t *mutex) {
    return mutex->is_recursive && __atomic_load_n(&mutex->owner, __ATOMIC_RELAXED) == (int)GetCurrentThreadId();
}

static int note_held(pthread_mutex_t *mutex) {
    if (mutex->is_recursive && !mutex->depth++) __atomic_store_n(&mutex->owner, GetCurrentThreadId(), __ATOMIC_RELAXED);
    return 0;
}

int pthread_mutex_lock(pthread_mutex_t *mutex) {
    if (!is_held_again(mutex)) AcquireSRWLockExclusive((SRWLOCK *)&mutex->lock);
    return note_held(mutex);
}

int pthread_mutex_trylock(pthread_mutex_t *mutex) {
    return is_held_again(mutex) || TryAcquireSRWLockExclusive((SRWLOCK *)&mutex->lock) ? note_held(mutex) : EBUSY;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    if (mutex->is_recursive) {
        if (--mutex->depth) return 0;
        __atomic_store_n(&mutex->owner, 0, __ATOMIC_RELAXED);
    }
    ReleaseSRWLockExclusive((SRWLOCK *)&mutex->lock);
    return 0;
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    return !SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)&mutex->lock, INFINITE, 0);
}

int pthread_cond_signal(pthread_cond_t *condition) { return WakeConditionVariable((CONDITION_VARIABLE *)condition), 0; }

int pthread_cond_broadcast(pthread_cond_t *condition) {
    return WakeAllConditionVariable((CONDITION_VARIABLE *)condition), 0;
}

static BOOL CALLBACK run_once(INIT_ONCE *once, void *work, void **unused) { return ((void (*)(void))work)(), TRUE; }

int pthread_once(pthread_once_t *once, void (*work)(void)) {
    return !InitOnceExecuteOnce((INIT_ONCE *)once, run_once, work, NULL);
}

int pthread_key_create(pthread_key_t *key, void (*destructor)(void *)) {
    if ((*key = __atomic_fetch_add(&key_count, 1, __ATOMIC_RELAXED)) >= MOST_KEYS) return EAGAIN;
    destructors[*key] = destructor;
    return 0;
}

void *pthread_getspecific(pthread_key_t key) { return values[key]; }

int pthread_setspecific(pthread_key_t key, const void *value) { return values[key] = (void *)value, 0; }

/* For startup.c. */
void destroy_thread_values(void) {
    for (unsigned key = 0; key < MOST_KEYS; key++) {
        void *value = values[key];
        values[key] = NULL;
        if (value && destructors[key]) destructors[key](value);
    }
}

int sched_yield(void) { return SwitchToThread(), 0; }

int start_helper_thread(void *(*main)(void *), void *argument) {
    HANDLE thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void *)main, argument, 0, NULL);
    return thread ? !CloseHandle(thread) : EAGAIN;
}
