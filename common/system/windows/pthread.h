/* The part of POSIX's threads that our C code uses. Windows has neither fork nor cancellation. */
#pragma once
#include <sched.h>
#include <stddef.h>

typedef struct {
    void *lock;
    int is_recursive, owner, depth;
} pthread_mutex_t;

typedef struct {
    void *waiters;
} pthread_cond_t;

typedef struct {
    void *state;
} pthread_once_t;

typedef unsigned pthread_key_t;

#define PTHREAD_MUTEX_INITIALIZER {0}
#define PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP {.is_recursive = 1}
#define PTHREAD_COND_INITIALIZER {0}
#define PTHREAD_ONCE_INIT {0}
#define PTHREAD_CANCEL_DISABLE 0

int pthread_mutex_lock(pthread_mutex_t *mutex);
int pthread_mutex_trylock(pthread_mutex_t *mutex);
int pthread_mutex_unlock(pthread_mutex_t *mutex);
int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);
int pthread_cond_signal(pthread_cond_t *condition);
int pthread_cond_broadcast(pthread_cond_t *condition);
int pthread_once(pthread_once_t *once, void (*work)(void));
int pthread_key_create(pthread_key_t *key, void (*destructor)(void *));
void *pthread_getspecific(pthread_key_t key);
int pthread_setspecific(pthread_key_t key, const void *value);

static inline int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) { return 0; }

static inline int pthread_setcancelstate(int state, int *before) {
    if (before) *before = PTHREAD_CANCEL_DISABLE;
    return 0;
}
