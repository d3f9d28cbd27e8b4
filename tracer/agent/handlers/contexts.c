/* The calls that end a context. */
#include "internal.h"

enum { MOST_DEVICES = 64 };

static Handle primary[MOST_DEVICES];

/* All that a context held is gone with it, and so is what we made in it. */
static void forget_context(const Call *call, Handle handle) {
    lock();
    for (size_t index = 0; index < contexts.count; index++) {
        Context *context = contexts.items[index];
        if (context->handle != handle) continue;
        forget_textures(call, context);
        uint64_t step = 0;
        for (size_t i = allocations.count; i--;) {
            Allocation *allocation = allocations.items[i];
            if (allocation->context != context) continue;
            allocation->device_hashes = 0;
            if (allocation->outlives_context) allocation->context = NULL;
            else step = remove_allocation(call->id, step, allocation);
        }
        forget_loaded_in(call, context);
        forget_modules(context);
        forget_markers(context);
        forget_hasher(context);
        REMOVE(contexts, index);
        if (!session[SESSION_NATIVE]) free(context->staging);
        *context = (Context){0}; /* not freed: a graph or another thread may still point to it */
    }
    unlock();
}

static void destroy(Call *call) {
    finish_group(true);
    if (!proceed(call)) forget_context(call, arg(call, 0));
}

static void retain_primary(Call *call) {
    if (!proceed(call) && arg32(call, 1) < MOST_DEVICES) primary[arg32(call, 1)] = pointee(call, 0);
}

static void release_primary(Call *call) {
    uint32_t device = arg32(call, 0), flags, active = 0;
    finish_group(call->variant);
    if (proceed(call) || device >= MOST_DEVICES) return;
    if (!call->variant) CU(cuDevicePrimaryCtxGetState, device, &flags, &active);
    if (!active) forget_context(call, primary[device]);
}

const Handler context_handlers[] = {
    {"cuCtxDestroy", destroy},
    {"cuCtxDestroy_v2", destroy},
    {"cuDevicePrimaryCtxRetain", retain_primary},
    {"cuDevicePrimaryCtxRelease*", release_primary},
    {"cuDevicePrimaryCtxReset*", release_primary, true},
    {0},
};
