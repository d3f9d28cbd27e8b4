/* The driver as the agent uses it: its functions, and what we keep for each context. */
#include "agent.h"

enum { NOT_SUPPORTED = 801, PORTABLE = 1, MOST_DEVICES = 64 };
/* A served device's capability follows the program's code until someone asks for it. This attribute of the
 * served driver's gives it without that effect. */
enum { CAPABILITY_SO_FAR = 0x5A4C };

#define AS_NAME(name) #name,
static const char *const NAMES[] = {DRIVER_FUNCTIONS(AS_NAME)};
static void *functions[DRIVER_FUNCTION_COUNT];
static const struct File *driver;
static VECTOR(Context *) contexts;
static Handle primary[MOST_DEVICES];

void use_driver(const Hook *hook) {
    if (hook->file == driver || !hook->handler || !sibling(hook, "cuInit")) return;
    driver = hook->file;
    for (size_t i = 0; i < COUNT(NAMES); i++) functions[i] = sibling(hook, NAMES[i]);
}

void forget_driver(const Hook *hook) {
    if (hook->file != driver) return;
    driver = NULL;
    memset(functions, 0, sizeof functions);
}

int call_driver(int function, const uint64_t *arguments) {
    return functions[function] ? call_muted(functions[function], arguments) : NOT_SUPPORTED;
}

void describe_device(Context *context) {
    int major = 0, minor = 0, version = 0;
    size_t memory = 0;
    char name[256] = "";
    CU(cuCtxPushCurrent_v2, context->handle);
    CU(cuCtxGetDevice, &context->device);
    CU(cuCtxPopCurrent_v2, &(Handle){0});
    if (session[SESSION_NATIVE] ||
        CU(cuDeviceGetAttribute, &context->capability, CAPABILITY_SO_FAR, context->device)) {
        CU(cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, context->device);
        CU(cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, context->device);
        context->capability = 10 * major + minor;
    }
    CU(cuDeviceGetAttribute, &context->multiprocessors, MULTIPROCESSORS, context->device);
    CU(cuDeviceGetName, name, sizeof name - 1, context->device);
    CU(cuDeviceTotalMem_v2, &memory, context->device);
    CU(cuDriverGetVersion, &version);
    emit(EVENT_DEVICE, WORDS(context->device, context->capability, memory, version), name, strlen(name));
}

Context *context_of(Handle handle) {
    if (!handle) return NULL;
    EACH(known, contexts)
        if ((*known)->handle == handle) return *known;
    Context *context = copy_of(&(Context){.handle = handle}, sizeof *context);
    describe_device(context);
    PUSH(contexts, context);
    return context;
}

Context *current_context(void) {
    Handle handle = 0;
    CU(cuCtxGetCurrent, &handle);
    return context_of(handle);
}

bool equip(Context *context) {
    if (!context->stream && CU(cuStreamCreate, &context->stream, NON_BLOCKING)) return false;
    if (!context->staging) {
        /* Pinning only pays where copies cross a bus. */
        if (!session[SESSION_NATIVE] || CU(cuMemHostAlloc, &context->staging, STAGING_BYTES, PORTABLE))
            context->staging = zeroed(STAGING_BYTES);
    }
    return true;
}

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
            else remove_allocation(step = step ? step : plain_step(call, STEP_FREE), allocation);
        }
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
    settle(true);
    if (!proceed(call)) forget_context(call, arg(call, 0));
}

static void retain_primary(Call *call) {
    if (!proceed(call) && arg32(call, 1) < MOST_DEVICES) primary[arg32(call, 1)] = pointee(call, 0);
}

static void release_primary(Call *call) {
    uint32_t device = arg32(call, 0), flags, active = 0;
    settle(call->variant);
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
