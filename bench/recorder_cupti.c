/* The peer of our hooks: a CUPTI subscriber that logs each driver call's entry and return, with the time, the
 * thread and the arguments, into a ring that nobody reads. The driver loads it through CUDA_INJECTION64_PATH.
 */
#include <cupti.h>
#include <pthread.h>
#include <time.h>

enum { ENTRIES = 1 << 20 };

struct {
    uint64_t call, function, thread, time, status, argument, pointee;
} ring[ENTRIES];
static uint64_t written;

static void log_call(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId function, const void *data) {
    const CUpti_CallbackData *call = data;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    __auto_type entry = &ring[__atomic_fetch_add(&written, 1, __ATOMIC_RELAXED) % ENTRIES];
    entry->call = call->correlationId, entry->function = function, entry->thread = pthread_self();
    entry->time = now.tv_sec * 1000000000ull + now.tv_nsec;
    if (call->callbackSite == CUPTI_API_EXIT) entry->status = *(CUresult *)call->functionReturnValue;
    if (function != CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent) return;
    entry->argument = *(const uint64_t *)call->functionParams;
    if (call->callbackSite == CUPTI_API_EXIT && entry->argument)
        entry->pointee = *(uint64_t *)entry->argument;
}

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    return !cuptiSubscribe(&subscriber, log_call, NULL) &&
           !cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}
