/* The driver as the agent uses it: its functions, and what we keep for each context. */
#include "tables.h"

void *driver_functions[DRIVER_FUNCTION_COUNT];
__thread bool untraced;
bool under_layer;
int graph_captures;
Contexts contexts;

/* Our own calls to the driver are no part of the trace, nor is whatever they call in turn. */
int call_untraced(void *function, const uint64_t a[11]) {
    typedef uint64_t W;
    bool before = untraced;
    untraced = true;
    int status = ((int (*)(W, W, W, W, W, W, W, W, W, W, W))function)(a[0], a[1], a[2], a[3], a[4], a[5],
                                                                      a[6], a[7], a[8], a[9], a[10]);
    untraced = before;
    return status;
}

int call_driver(int function, const uint64_t *arguments) {
    return driver_functions[function] ? call_untraced(driver_functions[function], arguments) : NOT_SUPPORTED;
}

/* Our calls would otherwise spoil a capture on another stream. Gives the mode to restore, or -1. */
int relax_capture_mode(bool needed) {
    int mode = needed ? RELAXED : -1;
    if (needed) CU(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

void restore_capture_mode(int mode) {
    if (mode >= 0) CU(cuThreadExchangeStreamCaptureMode, &mode);
}

void describe_device(Context *context) {
    int major = 0, minor = 0, version = 0;
    size_t memory = 0;
    char name[256] = "";
    CU(cuCtxPushCurrent_v2, context->handle);
    CU(cuCtxGetDevice, &context->device);
    CU(cuCtxPopCurrent_v2, &(Handle){0});
    if (session[SESSION_NATIVE] ||
        CU(cuDeviceGetAttribute, &context->capability, ATTRIBUTE_PROVISIONAL_CAPABILITY, context->device)) {
        CU(cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, context->device);
        CU(cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, context->device);
        context->capability = 10 * major + minor;
    }
    CU(cuDeviceGetAttribute, &context->multiprocessors, MULTIPROCESSORS, context->device);
    CU(cuDeviceGetName, name, sizeof name - 1, context->device);
    CU(cuDeviceTotalMem_v2, &memory, context->device);
    CU(cuDriverGetVersion, &version);
    Answer found = ask(ASK_DEVICE, WORDS(context->device, context->capability, memory, version), name,
                       strlen(name), NULL, 0);
    under_layer |= found.block && found.words[0];
    free(found.block);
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

bool prepare_staging(Context *context) {
    if (!context->stream && CU(cuStreamCreate, &context->stream, NON_BLOCKING)) return false;
    if (!context->staging) {
        /* Pinning only pays where copies cross a bus. */
        if (!session[SESSION_NATIVE] || CU(cuMemHostAlloc, &context->staging, STAGING_BYTES, PORTABLE))
            context->staging = zeroed(STAGING_BYTES);
    }
    return true;
}

int read_back(const Context *context, void *into, uint64_t from, size_t size) {
    int status = CU(cuMemcpyDtoHAsync_v2, into, from, size, context->stream);
    return status ? status : CU(cuStreamSynchronize, context->stream);
}

/* ZLUDA has no asynchronous 3D copy. It has a blocking one, and an asynchronous copy of one row. */
int copy_async(const Copy3D *copy, Handle stream) {
    if (!under_layer) return CU(cuMemcpy3DAsync_v2, copy, stream);
    const Place3D *from = &copy->from, *to = &copy->to;
    if (from->type == IN_EITHER && to->type == IN_EITHER && copy->height * copy->depth == 1 &&
        !(from->y | from->z | to->y | to->z))
        return CU(cuMemcpyAsync, to->device + to->x, from->device + from->x, copy->width, stream);
    int status = CU(cuStreamSynchronize, stream);
    if (!status) status = CU(cuMemcpy3D_v2, copy);
    return status ? status : CU(cuStreamSynchronize, 0);
}
