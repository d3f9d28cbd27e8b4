/* A stand-in for the memory calls of libamdhip64, with HIP's documented prototypes. Device memory is the host's.
 * An asynchronous call does nothing until its stream is synchronised.
 * Device 0 is integrated, and device 1 is discrete and takes its name from $TARGET. */
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INVALID_VALUE };
enum { INTEGRATED = 16 };
typedef struct { void *to; const void *from; unsigned char value; size_t size; } Stream;

size_t bytes_through_host;
int current_device;

static int enqueue(Stream *stream, Stream work) {
    if (!stream || stream->size) return INVALID_VALUE;
    *stream = work;
    return SUCCESS;
}

int hipStreamCreateWithFlags(Stream **stream, unsigned flags) { return !(*stream = calloc(1, sizeof **stream)); }

int hipStreamSynchronize(Stream *stream) {
    if (stream->from) memcpy(stream->to, stream->from, stream->size);
    else memset(stream->to, stream->value, stream->size);
    stream->size = 0;
    return SUCCESS;
}

int hipMemcpyDtoDAsync(void *to, void *from, size_t size, Stream *stream) {
    return enqueue(stream, (Stream){to, from, 0, size});
}

int hipMemcpyHtoDAsync(void *to, void *from, size_t size, Stream *stream) {
    bytes_through_host += size;
    return hipMemcpyDtoDAsync(to, from, size, stream);
}

int hipMemcpyDtoHAsync(void *to, void *from, size_t size, Stream *stream) {
    return hipMemcpyHtoDAsync(to, from, size, stream);
}

int hipMemsetD8Async(void *to, unsigned char value, size_t count, Stream *stream) {
    return enqueue(stream, (Stream){to, NULL, value, count});
}

int hipMalloc(void **memory, size_t size) { return !(*memory = memset(malloc(size), 0xcd, size)); }
int hipFree(void *memory) { return free(memory), SUCCESS; }
int hipInit(unsigned flags) { return SUCCESS; }
int hipSetDevice(int device) { return current_device = device, SUCCESS; }
int hipGetDeviceCount(int *count) { return *count = 2, SUCCESS; }
int hipRuntimeGetVersion(int *version) { return *version = 60300000, SUCCESS; }
int hipDeviceTotalMem(size_t *bytes, int device) { return *bytes = 1 << 30, SUCCESS; }

int hipDeviceGetAttribute(int *value, int attribute, int device) {
    return *value = attribute == INTEGRATED ? !device : 64, SUCCESS;
}

int hipGetDevicePropertiesR0600(char *properties, int device) {
    return !strcpy(properties + 1160, !device ? "gfx1036" : getenv("TARGET") ? getenv("TARGET") : "gfx1100");
}
