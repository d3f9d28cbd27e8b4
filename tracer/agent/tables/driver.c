/* The driver as the agent uses it: its functions, and what we keep for each context. */
#include "agent.h"

enum { NOT_SUPPORTED = 801, PORTABLE = 1 };
/* A served device's capability follows the program's code until someone asks for it. This attribute of the
 * served driver's gives it without that effect. */
enum { CAPABILITY_SO_FAR = 0x5A4C };

#define AS_NAME(name) #name,
static const char *const NAMES[] = {DRIVER_FUNCTIONS(AS_NAME)};
static void *functions[DRIVER_FUNCTION_COUNT];
static const struct File *driver;
Contexts contexts;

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
