/* Whether the program has threads of its own, which may store to memory that a running kernel shares. */
#include <dlfcn.h>
#include <pthread.h>

#include "export.h"
#include "handlers/handlers.h"

EXPORT int pthread_create(pthread_t *made, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    static __typeof__(pthread_create) *next;
    if (!next) next = dlsym(RTLD_NEXT, "pthread_create");
    if (!thread.depth) program_has_threads = true;
    return next(made, attributes, run, argument);
}
