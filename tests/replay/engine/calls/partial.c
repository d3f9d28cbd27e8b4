/* A libcuda that behaves as ZLUDA does: it has its own addresses, exports every function, and answers 801 to
 * those that it lacks, which the test generates. Memory is the host's, and the kernels are those of addresses.cu
 * and calls.cu, written in C. FAULT in the environment names the things that it gets wrong. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_FOUND = 500, NOT_SUPPORTED = 801 };

static int fault(const char *name) { return getenv("FAULT") && strstr(getenv("FAULT"), name); }

#define ARGUMENT(type, index) (*(type *)params[index])
#define KERNEL(name) static void name(void **params)

static int *kept, variable;
static int twice(int x) { return 2 * x; }
static int square(int x) { return x * x; }
static int (*functions[2])(int) = {twice, square};

KERNEL(in_buffer) { ARGUMENT(int **, 0)[0][0] += 1; }
KERNEL(in_global) { kept[1] += 2; }
KERNEL(unaligned) {
    int *data;
    memcpy(&data, (char *)params[0] + 1, sizeof data);
    data[2] += 3;
}
KERNEL(split) { ((int *)((uintptr_t)ARGUMENT(unsigned, 0) << 32 | ARGUMENT(unsigned, 1)))[3] += 4; }
KERNEL(encoded) { ((int *)(ARGUMENT(uintptr_t, 0) ^ 0x5a5a5a5a5a5a5a5a))[4] += 5; }
KERNEL(offset) { ARGUMENT(int *, 0)[ARGUMENT(int, 1)] += 6; }
KERNEL(before_start) { ARGUMENT(int *, 0)[ARGUMENT(int, 1)] += 7; }
KERNEL(stores_pointer) { ARGUMENT(int **, 0)[1] = ARGUMENT(int *, 1); }
KERNEL(stores_hash) { ARGUMENT(unsigned *, 0)[8] = ARGUMENT(uintptr_t, 1) % 1000003; }
KERNEL(stores_variable) { ARGUMENT(int **, 0)[2] = &variable; }
KERNEL(calls_pointer) { ARGUMENT(int *, 0)[9] = functions[ARGUMENT(int, 1)](7); }
KERNEL(in_struct) {
    if (fault("crash")) abort();
    ((int **)params[0])[1][10] += ARGUMENT(int, 0) + fault("kernel");
}
KERNEL(gather) { ARGUMENT(char *, 0)[44 + *ARGUMENT(long long *, 1)] += 9 + fault("kernel"); }
KERNEL(store) { *ARGUMENT(int *, 0) = 7; }

#define NAMED(name) {#name, &name, sizeof name}
static const struct Symbol {
    const char *name;
    void *address;
    size_t size;
} SYMBOLS[] = {
    NAMED(in_buffer), NAMED(in_global), NAMED(unaligned), NAMED(split), NAMED(encoded), NAMED(offset),
    NAMED(before_start), NAMED(stores_pointer), NAMED(stores_hash), NAMED(stores_variable), NAMED(calls_pointer),
    NAMED(in_struct), NAMED(gather), NAMED(store), NAMED(kept), NAMED(variable), NAMED(functions), {0},
};

int cuModuleGetGlobal_v2(void **address, size_t *size, void *module, const char *name) {
    const struct Symbol *symbol = SYMBOLS;
    while (symbol->name && strcmp(symbol->name, name)) symbol++;
    *address = symbol->address;
    if (size) *size = symbol->size;
    return symbol->name ? SUCCESS : NOT_FOUND;
}

int cuLibraryGetGlobal(void **address, size_t *size, void *library, const char *name) {
    return cuModuleGetGlobal_v2(address, size, library, name);
}

int cuModuleGetFunction(void **out, void *module, const char *name) { return cuModuleGetGlobal_v2(out, 0, module, name); }
int cuLibraryGetKernel(void **out, void *library, const char *name) { return cuModuleGetFunction(out, library, name); }

int cuModuleLoadData(void **module, const char *image) {
    *module = malloc(1);
    return !strncmp(image, ".version", 8) || *(unsigned *)image == 0xba55ed50 ? SUCCESS : INVALID_VALUE;
}

int cuModuleLoadDataEx(void **module, const char *image) { return cuModuleLoadData(module, image); }
int cuLibraryLoadData(void **library, const char *image) { return cuModuleLoadData(library, image); }

/* A kernel without PTX gets its parameters as one buffer. Only those that take two pointers are launched so. */
static int launch_packed(void (*kernel)(void **), void **extra) {
    void **buffer = extra[1], *params[] = {&buffer[0], &buffer[1]};
    return kernel(params), SUCCESS;
}

int cuLaunchKernel(void (*kernel)(void **), unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **params, void **extra) {
    if (extra) return launch_packed(kernel, extra);
    kernel(params);
    return SUCCESS;
}

int cuLaunchKernelEx(const unsigned *config, void (*kernel)(void **), void **params) {
    const unsigned attributes = config[12];
    if (attributes && fault("attributes")) return NOT_SUPPORTED;
    kernel(params);
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 10 ? 32 : attribute <= 3 ? 1024 : 0;
    return SUCCESS;
}

int cuCtxCreate_v4(void **context) { return *context = malloc(1), SUCCESS; }
int cuStreamCreate(void **stream) { return *stream = malloc(1), SUCCESS; }

int cuMemAlloc_v2(void **address, size_t size) { return posix_memalign(address, 256, size + 4096); }
int cuMemAllocHost_v2(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuMemAllocAsync(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuMemAllocManaged(void **address, size_t size) { return fault("full") ? OUT_OF_MEMORY : cuMemAlloc_v2(address, size); }

int cuMemAllocPitch_v2(void **address, size_t *pitch, size_t width, size_t height) {
    *pitch = width;
    return cuMemAlloc_v2(address, width * height);
}

int cuMemFree_v2(void *address) {
    free(address);
    return SUCCESS;
}

int cuMemFreeHost(void *address) { return cuMemFree_v2(address); }
int cuMemFreeAsync(void *address) { return cuMemFree_v2(address); }

int cuMemcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size), SUCCESS; }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return memcpy(to, from, size), SUCCESS; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return memcpy(to, from, size), SUCCESS; }
int cuMemsetD8_v2(void *to, unsigned char value, size_t size) { return memset(to, value, size), SUCCESS; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { return function(data), SUCCESS; }
