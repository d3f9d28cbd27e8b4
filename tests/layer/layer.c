/* A translation layer with ZLUDA's habits and only ZLUDA's calls, on two devices. It really runs PTX: the
 * work is passed to INNER_DRIVER, our served driver under a name that the recorder does not hook.
 * conftest.py adds the calls that are passed on as they are, and those that are lacking.
 *
 * FAULTS in the environment is a list of what it misreads in PTX: RIGHT=WRONG|RIGHT=WRONG.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_DEVICE = 101, NOT_FOUND = 500, NOT_SUPPORTED = 801, DEVICES = 2, NEWEST_PARSED = 89 };
typedef uint64_t W;

void *inner(const char *name) {
    static void *library;
    if (!library) library = dlopen(getenv("INNER_DRIVER"), RTLD_NOW | RTLD_DEEPBIND);
    return dlsym(library, name);
}

#define INNER(name, ...) ((int (*)(W, ...))inner(#name))((W)__VA_ARGS__)
#define PASSED_ON(name) \
    int name(W a, W b, W c, W d, W e, W f, W g) { return INNER(name, a, b, c, d, e, f, g); }

/* ---- Devices. The second is another context of the one that is served ---- */

static W second_context;

static int current_device(void) {
    W context = 0;
    return !INNER(cuCtxGetCurrent, &context) && context && context == second_context;
}

int cuDeviceGetCount(int *count) { return *count = DEVICES, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal < DEVICES ? 0 : INVALID_DEVICE; }
int cuCtxGetDevice(int *device) { return *device = current_device(), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return INNER(cuDeviceTotalMem_v2, bytes, 0); }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Test %d [ZLUDA]", device), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute == 75 || attribute == 76) return *value = attribute == 75 ? 7 : 5, 0;
    return INNER(cuDeviceGetAttribute, value, attribute, 0);
}

int cuDevicePrimaryCtxRetain(W *context, int device) {
    if (!device) return INNER(cuDevicePrimaryCtxRetain, context, 0);
    if (!second_context && !INNER(cuCtxCreate_v2, &second_context, 0, 0)) INNER(cuCtxPopCurrent_v2, context);
    return *context = second_context, 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    if (!device) return INNER(cuDevicePrimaryCtxRelease_v2, 0);
    int status = INNER(cuCtxDestroy_v2, second_context);
    return second_context = 0, status;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return device ? (*active = second_context != 0, 0) : INNER(cuDevicePrimaryCtxGetState, 0, flags, active);
}

/* ---- Code ---- */

typedef struct {
    W handle;
    int target, takes_texture;
} Code;

static int target_of(const char *ptx) { return atoi(strstr(ptx, ".target sm_") + 11); }

/* The last that it can parse. NULL for machine code. */
static const char *ptx_in(const char *image) {
    if (*(uint32_t *)image != 0xBA55ED50) return *image == 0x7F ? NULL : image;
    const char *found = NULL, *end = image + 16 + *(W *)(image + 8);
    for (const char *entry = image + 16, *data; entry < end; entry = data + *(W *)(entry + 8)) {
        data = entry + *(uint32_t *)(entry + 4);
        if (*entry == 1 && target_of(data) <= NEWEST_PARSED) found = data;
    }
    return found;
}

/* Frees `text`. */
static char *replaced(char *text, const char *right, const char *wrong) {
    for (char *at = text, *old; (at = strstr(at, right)); free(old)) {
        int before = at - (old = text);
        if (asprintf(&text, "%.*s%s%s", before, old, wrong, at + strlen(right)) < 0) abort();
        at = text + before + strlen(wrong);
    }
    return text;
}

static int load(Code **module, const char *image) {
    const char *ptx = ptx_in(image);
    *module = calloc(1, sizeof **module);
    if (!ptx) return 0;
    char *text = strdup(ptx), *faults = getenv("FAULTS") ? strdupa(getenv("FAULTS")) : NULL;
    for (char *right; (right = strsep(&faults, "="));) text = replaced(text, right, strsep(&faults, "|"));
    (*module)->target = target_of(text);
    int status = INNER(cuModuleLoadData, &(*module)->handle, text);
    return free(text), status;
}

int cuModuleLoadData(Code **module, const char *image) { return load(module, image); }
int cuModuleLoadFatBinary(Code **, const char *) __attribute__((alias("cuModuleLoadData")));

int cuModuleLoad(Code **module, const char *path) {
    static char image[1 << 20];
    FILE *file = fopen(path, "rb");
    image[fread(image, 1, sizeof image - 1, file)] = 0;
    fclose(file);
    return load(module, image);
}

int cuModuleUnload(Code *module) { return 0; }

int cuModuleGetFunction(Code **function, const Code *module, const char *name) {
    *function = malloc(sizeof **function);
    **function = (Code){0, module->target, !strcmp(name, "fetch")};
    return module->handle ? INNER(cuModuleGetFunction, &(*function)->handle, module->handle, name) : NOT_FOUND;
}

int cuFuncGetAttribute(int *value, int attribute, const Code *function) {
    if (attribute == 5) return *value = function->target, 0;
    return INNER(cuFuncGetAttribute, value, attribute, function->handle);
}

/* ---- Work. Each device numbers its textures from 1 ---- */

static W textures[DEVICES][16];

int cuTexObjectCreate(W *handle, W resource, W sampling, W view) {
    W *own = textures[current_device()];
    for (*handle = 1; own[*handle];) ++*handle;
    return INNER(cuTexObjectCreate, &own[*handle], resource, sampling, view);
}

int cuTexObjectDestroy(W handle) {
    W *own = &textures[current_device()][handle], was = *own;
    return *own = 0, INNER(cuTexObjectDestroy, was);
}

static int launch(const Code *function, const unsigned shape[7], W stream, void **given, void *extra) {
    if (extra) return NOT_SUPPORTED;
    void *with_texture[4] = {0};
    if (function->takes_texture) {
        memcpy(with_texture, given, 2 * sizeof *given);
        with_texture[0] = &textures[current_device()][*(W *)given[0]];
    }
    return INNER(cuLaunchKernel, function->handle, shape[0], shape[1], shape[2], shape[3], shape[4], shape[5],
                 shape[6], stream, function->takes_texture ? with_texture : given, NULL);
}

int cuLaunchKernel(const Code *function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, W stream, void **parameters, void *extra) {
    return launch(function, (unsigned[]){x, y, z, block_x, block_y, block_z, shared}, stream, parameters, extra);
}

int cuLaunchKernelEx(const unsigned *config, const Code *function, void **parameters, void *extra) {
    return launch(function, config, *(W *)(config + 8), parameters, extra);
}

/* CUDA promises no order. */
int cuGraphGetNodes(W graph, W *nodes, size_t *count) {
    int status = INNER(cuGraphGetNodes, graph, nodes, count);
    for (size_t i = 0; nodes && i < *count / 2; i++) {
        W first = nodes[i];
        nodes[i] = nodes[*count - 1 - i], nodes[*count - 1 - i] = first;
    }
    return status;
}

int cuGetProcAddress_v2(const char *symbol, void **entry) {
    return (*entry = dlsym(RTLD_DEFAULT, symbol)) ? 0 : NOT_FOUND;
}

int lacking(void) { return NOT_SUPPORTED; }
