/* A libcuda.so.1 or nvcuda.dll for tests: just enough of the driver API, on host memory, with kernels written in C.
 * It is fast and has no other process behind it, which suits tests that kill, crash and flood the recorder.
 */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#define pause() Sleep(INFINITE)
#define map(size) VirtualAlloc(NULL, size, MEM_COMMIT, PAGE_READWRITE)
#else
#include <sys/mman.h>
#include <unistd.h>
#define map(size) mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
#endif

enum { INVALID_VALUE = 1, INVALID_PTX = 218, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };

size_t bytes_read_back;
static int sticky;
static volatile int calls;

#define DONE return calls++, sticky

/* All kernels take (unsigned *data, unsigned count, unsigned value). */
static void add(unsigned *data, unsigned count, unsigned value) {
    for (unsigned i = 0; i < count; i++) data[i] += value + i;
}
static void follow(unsigned *data, unsigned count, unsigned value) { add(*(unsigned **)data, count, value); }
static void stray(unsigned *data, unsigned count, unsigned value) {
    add((unsigned *)~(uintptr_t)data, count, value);
}
static void peek(unsigned *data, unsigned count, unsigned value) { data[2] = *(unsigned *)~*(uintptr_t *)data; }
static void fill(unsigned *data, unsigned count, unsigned value) {
    for (unsigned i = 0; i < count; i++) data[i] = value;
}
/* Of floats, with NVIDIA's NaN. */
static void square(unsigned *data, unsigned count, unsigned value) {
    for (float *x = (float *)data; x < (float *)data + count; x++) *x *= *x;
}
static void cancel(unsigned *data, unsigned count, unsigned value) {
    for (unsigned i = 0; i < count; i++) data[i] = (data[i] >> 23 & 255) == 255 ? 0x7FFFFFFF : 0;
}
static void fault(unsigned *data, unsigned count, unsigned value) { sticky = ILLEGAL_ADDRESS; }
static void hang(unsigned *data, unsigned count, unsigned value) {
    for (;;) pause();
}

static const struct Kernel {
    const char *name;
    void (*run)(unsigned *, unsigned, unsigned);
} KERNELS[] = {{"add", add}, {"follow", follow}, {"stray", stray}, {"peek", peek},
               {"fill", fill}, {"square", square}, {"cancel", cancel}, {"fault", fault}, {"hang", hang}};

int cuInit(unsigned flags) {
    if (flags == SIGSEGV) *(volatile int *)8 = 0;
    if (flags) return INVALID_VALUE;
    DONE;
}
int cuDriverGetVersion(int *version) {
    *version = 13000;
    DONE;
}
int cuDeviceGetName(char *name, int size, int device) {
    strncpy(name, "Test GPU", size);
    DONE;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute > 1000) return INVALID_VALUE;
    *value = attribute == 75 ? 9 : 0;
    DONE;
}
int cuCtxGetCurrent(void **context) {
    *context = &sticky;
    DONE;
}
int cuCtxSynchronize(void) { DONE; }
int cuStreamCreate(void **stream, unsigned flags) {
    *stream = malloc(1);
    DONE;
}
int cuStreamQuery(void *stream) { DONE; }
int cuStreamSynchronize(void *stream) { DONE; }

int cuMemAlloc_v2(void **address, size_t size) {
    *address = map(size);
    DONE;
}
int cuMemAllocHost_v2(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuIpcGetMemHandle(void *handle, void *address) { DONE; }
int cuTexObjectCreate(uint64_t *handle, void *resource, void *sampling, void *view) {
    *handle = 1;
    DONE;
}
int cuLaunchGrid(void *kernel, int x, int y) { DONE; }
int cuMemFree_v2(void *address) { DONE; }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    DONE;
}
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) {
    memmove(to, from, size);
    DONE;
}
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) {
    memcpy(to, from, size), bytes_read_back += size;
    DONE;
}

int cuModuleLoadData(const void **module, const char *image) {
    if (strstr(image, "hash_pages")) return INVALID_PTX;
    *module = malloc(1);
    DONE;
}
int cuModuleGetFunction(const void **function, void *module, const char *name) {
    for (size_t i = 0; i < sizeof KERNELS / sizeof *KERNELS; i++)
        if (!strcmp(KERNELS[i].name, name)) return *function = &KERNELS[i], sticky;
    return NOT_FOUND;
}
int cuLaunchKernel(const struct Kernel *kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **parameters,
                   void **extra) {
    if (sticky || !block_x) return sticky ? sticky : INVALID_VALUE;
    if (getenv("OTHER_WRITER") && kernel->run == add) (*(unsigned **)parameters[0])[999]++;
    kernel->run(*(unsigned **)parameters[0], *(unsigned *)parameters[1], *(unsigned *)parameters[2]);
    return 0;
}

#ifdef _WIN32
/* As with NVIDIA's, whose work is in a second DLL, what it hands out is not what it exports. */
static int launch_unexported(void *kernel, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                             unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra) {
    return cuLaunchKernel(kernel, x, y, z, block_x, block_y, block_z, shared, stream, parameters, extra);
}

int cuGetProcAddress_v2(const char *symbol, void **entry) {
    return strcmp(symbol, "cuLaunchKernel") ? NOT_FOUND : (*entry = launch_unexported, 0);
}
#else
/* Starts that real libraries have, and that a 16-byte patch does not fit: a lone jump, a function of three
 * bytes, and a jump back to the tenth byte.
 */
#define FUNCTION(name, code) \
    __asm__(".text; .globl " #name "; .type " #name ", @function; .balign 16; " #name ": " code \
            "; .size " #name ", . - " #name "; .balign 16")
FUNCTION(cuProfilerStop, "xor %eax, %eax; ret");
FUNCTION(cuProfilerStart, "jmp cuProfilerStop@PLT");
FUNCTION(cuCtxResetPersistingL2Cache,
         "mov $3, %eax; mov $0, %ecx; 1: add $1, %ecx; add $1, %ecx; sub $1, %eax; jnz 1b; lea -6(%rcx), "
         "%eax; ret");
#endif

/* No header declares this one. It has arguments on the stack and in vector registers, and returns in one. */
double cuUnheardOf(long a, long b, long c, long d, long e, long f, long g, double x, long h) {
    return (a + b + c + d + e + f + g + h) * x;
}
