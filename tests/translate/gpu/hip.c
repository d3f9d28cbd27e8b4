/* A stand-in for libamdhip64, with HIP's documented prototypes. Device memory is the host's.
 * An asynchronous call does nothing until something waits for it or asks about it, so a missing wait shows.
 * A function is a kernel of waves.py, which `run_kernel` runs.
 * Device 0 is integrated, and device 1 is discrete and takes its name from $TARGET. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INVALID_VALUE, NOT_READY = 600, MOST_SPOILT = 8 << 20 };
enum { INTEGRATED = 16, MULTIPROCESSORS = 63, NON_BLOCKING = 1, INFERRED_DIRECTION = 4, EXTRA_END = 3 };

typedef struct Stream Stream;
typedef struct { Stream *stream; size_t position; } Event;

typedef struct {
    void *kernel;
    char *arguments;
    uint32_t wave, threads, grid[3];
    uint16_t block[3];
    uint32_t shared_bytes, next_block;
} Launch;

typedef struct {
    char *to;
    const char *from;
    size_t size, unit, rows, to_pitch, from_pitch;
    uint32_t value;
    Launch launch;
    Event awaited;
} Item;

typedef struct { Item *items; size_t count; } Graph;

struct Stream {
    Graph work, *captured;
    size_t wanted, done;
    pthread_cond_t changed;
};

size_t bytes_through_host;
int current_device;
void (*run_kernel)(Launch *, int resident);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void append(Graph *graph, Item item) {
    if (!(graph->count & (graph->count - 1))) graph->items = realloc(graph->items, (2 * graph->count + 1) * sizeof item);
    graph->items[graph->count++] = item;
}

static int enqueue(Stream *stream, Item item) {
    if (!stream) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    append(stream->captured ? stream->captured : &stream->work, item);
    return pthread_mutex_unlock(&lock);
}

static int reach(Event place, int wait) {
    Stream *stream = place.stream;
    if (!stream) return SUCCESS;
    pthread_mutex_lock(&lock);
    if (stream->wanted < place.position) stream->wanted = place.position, pthread_cond_broadcast(&stream->changed);
    while (wait && stream->done < place.position) pthread_cond_wait(&stream->changed, &lock);
    int status = stream->done < place.position ? NOT_READY : SUCCESS;
    pthread_mutex_unlock(&lock);
    return status;
}

static void run(Item item) {
    reach(item.awaited, 1);
    if (item.launch.kernel) run_kernel(&item.launch, 1);
    for (size_t row = 0; row < item.rows; row++, item.to += item.to_pitch) {
        if (item.from) memcpy(item.to, item.from + row * item.from_pitch, item.size);
        else if (item.unit == 1) memset(item.to, item.value, item.size);
        else for (size_t n = 0; n < item.size; n++) memcpy(item.to + n * item.unit, &item.value, item.unit);
    }
}

static void *serve(void *argument) {
    Stream *stream = argument;
    for (pthread_mutex_lock(&lock);; stream->done++, pthread_cond_broadcast(&stream->changed)) {
        while (stream->done == stream->wanted) pthread_cond_wait(&stream->changed, &lock);
        Item item = stream->work.items[stream->done];
        pthread_mutex_unlock(&lock);
        run(item);
        pthread_mutex_lock(&lock);
    }
}

int hipStreamCreateWithFlags(Stream **stream, unsigned flags) {
    pthread_t thread;
    return flags != NON_BLOCKING || pthread_create(&thread, NULL, serve, *stream = calloc(1, sizeof **stream));
}

int hipStreamCreateWithPriority(Stream **stream, unsigned flags, int priority) {
    return hipStreamCreateWithFlags(stream, flags);
}

int hipStreamQuery(Stream *stream) { return reach((Event){stream, stream->work.count}, 0); }
int hipStreamSynchronize(Stream *stream) { return reach((Event){stream, stream->work.count}, 1); }
int hipEventCreateWithFlags(Event **event, unsigned flags) { return !(*event = calloc(1, sizeof **event)); }
int hipEventRecord(Event *event, Stream *stream) { return *event = (Event){stream, stream->work.count}, SUCCESS; }
int hipEventQuery(Event *event) { return reach(*event, 0); }
int hipEventSynchronize(Event *event) { return reach(*event, 1); }
int hipStreamWaitEvent(Stream *stream, Event *event, unsigned flags) { return enqueue(stream, (Item){.awaited = *event}); }

int hipMemcpy2DAsync(void *to, size_t to_pitch, void *from, size_t from_pitch, size_t size, size_t rows, int direction,
                     Stream *stream) {
    return direction != INFERRED_DIRECTION || enqueue(stream, (Item){to, from, size, 1, rows, to_pitch, from_pitch});
}

int hipMemcpyAsync(void *to, void *from, size_t size, int direction, Stream *stream) {
    return hipMemcpy2DAsync(to, 0, from, 0, size, 1, direction, stream);
}

int hipMemcpyDtoDAsync(void *to, void *from, size_t size, Stream *stream) {
    return hipMemcpyAsync(to, from, size, INFERRED_DIRECTION, stream);
}

int hipMemcpyHtoDAsync(void *to, void *from, size_t size, Stream *stream) {
    bytes_through_host += size;
    return hipMemcpyDtoDAsync(to, from, size, stream);
}

int hipMemcpyDtoHAsync(void *to, void *from, size_t size, Stream *stream) {
    return hipMemcpyHtoDAsync(to, from, size, stream);
}

#define MEMSET(bits, type) \
    int hipMemsetD##bits##Async(void *to, type value, size_t count, Stream *stream) { \
        return enqueue(stream, (Item){to, NULL, count, bits / 8, 1, .value = value}); \
    }
MEMSET(8, unsigned char)
MEMSET(16, unsigned short)
MEMSET(32, int)

int hipMemset2DAsync(void *to, size_t pitch, int value, size_t size, size_t rows, Stream *stream) {
    return enqueue(stream, (Item){to, NULL, size, 1, rows, pitch, .value = value});
}

int hipModuleLaunchKernel(void *kernel, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                          unsigned depth, unsigned shared_bytes, Stream *stream, void **parameters, void **extra) {
    if (parameters || extra[0] != (void *)1 || extra[2] != (void *)2 || extra[4] != (void *)EXTRA_END) return INVALID_VALUE;
    size_t size = *(size_t *)extra[3];
    char *arguments = memcpy(aligned_alloc(64, (size + 63) / 64 * 64), extra[1], size);
    Launch launch = {kernel, arguments, 32, width * height * depth, {x, y, z}, {width, height, depth}, shared_bytes};
    return enqueue(stream, (Item){.launch = launch});
}

int hipStreamBeginCapture(Stream *stream, int mode) { return !(stream->captured = calloc(1, sizeof(Graph))); }
int hipStreamEndCapture(Stream *stream, Graph **graph) { return *graph = stream->captured, stream->captured = NULL, SUCCESS; }
int hipGraphInstantiateWithFlags(Graph **executable, Graph *graph, uint64_t flags) { return !(*executable = graph); }
int hipGraphDestroy(Graph *graph) { return SUCCESS; }
int hipGraphExecDestroy(Graph *graph) { return free(graph->items), *graph = (Graph){0}, SUCCESS; }

int hipGraphLaunch(Graph *graph, Stream *stream) {
    for (size_t n = 0; n < graph->count; n++) enqueue(stream, graph->items[n]);
    return SUCCESS;
}

/* With $HOST_OFFSET, the device sees host memory at other addresses. */
int hipHostGetDevicePointer(char **device, char *host, unsigned flags) {
    return *device = host + (getenv("HOST_OFFSET") ? 4096 : 0), SUCCESS;
}

int hipHostRegister(void *host, size_t size, unsigned flags) { return SUCCESS; }
int hipHostUnregister(void *host) { return SUCCESS; }
int hipMalloc(void **memory, size_t size) { return !(*memory = memset(malloc(size), 0xcd, size < MOST_SPOILT ? size : MOST_SPOILT)); }
int hipFree(void *memory) { return free(memory), SUCCESS; }
int hipInit(unsigned flags) { return SUCCESS; }
int hipSetDevice(int device) { return current_device = device, SUCCESS; }
int hipGetDeviceCount(int *count) { return *count = 2, SUCCESS; }
int hipRuntimeGetVersion(int *version) { return *version = 60300000, SUCCESS; }
int hipDeviceTotalMem(size_t *bytes, int device) { return *bytes = 1 << 28, SUCCESS; }

int hipDeviceGetAttribute(int *value, int attribute, int device) {
    return *value = attribute == INTEGRATED ? !device : attribute == MULTIPROCESSORS ? 64 : 64 << 10, SUCCESS;
}

int hipGetDevicePropertiesR0600(char *properties, int device) {
    return !strcpy(properties + 1160, !device ? "gfx1036" : getenv("TARGET") ? getenv("TARGET") : "gfx1100");
}
