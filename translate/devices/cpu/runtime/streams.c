/* Streams and events for the CPU device, with the signatures of CUDA's: see translate/queues.
 *
 * A stream is a list of items. It has a thread only while its first item can run, so a kernel may wait for the
 * host or for another stream, and a stream that waits for an event costs nothing. Streams and events are never
 * freed. queues.py mirrors Memory, Context and Plan.
 */
#include "helper_threads.h"
#include "runtime.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_KERNELS = 128, MOST_THREADS = MOST_KERNELS + 4 }; /* An H100 runs so many kernels at once. */
enum { DEPTH = 2048, OUT_OF_MEMORY = 2, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum Kind { LAUNCH, COPY, FILL, RECORD, WAIT };

typedef struct {
    const Mapping *mappings;
    u64 count, pages, version;
} Memory;

/* What the streams of one context share. Once it has failed, its launches and transfers are left out. Python
 * hears of the failure first, or a wait for work that was left out could succeed. */
typedef struct {
    const Memory *memory;
    void (*fail)(int status);
    _Atomic u64 failed;
} Context;

/* A kernel with one block shape. */
typedef struct {
    const Launch *_Atomic launch; /* All but the grid, the parameters and the memory. */
    Context *context;
    void (*ended)(Launch *); /* Called after a fault, and after every launch once `served` is set. */
    _Atomic u64 served;
    _Atomic double seconds;
} Plan;

typedef struct Stream Stream;

typedef struct {
    Stream *stream;
    u64 position; /* It is passed once its stream has done so many items. */
    double time;
} Event;

typedef struct Item {
    struct Item *next;
    enum Kind kind;
    union {
        struct { Plan *plan; u32 grid[3], shared_bytes; };
        struct { Context *context; u64 address, source, size; u32 unit; }; /* A fill's source is its value. */
        Event *recorded;
        Event awaited;
    };
    _Alignas(16) u8 params[];
} Item;

typedef struct {
    Stream *first, **end;
} List;

struct Stream {
    Item *first, **end;
    u64 pushed, done;
    u64 next_wanted; /* The least position that a stream or a thread is waiting for; 0 if there is none. */
    bool active;     /* It is in a list, or has a thread. */
    Stream *next;
    List followers;
    pthread_cond_t passed;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;
static List runnable = {NULL, &runnable.first}, crowded_out = {NULL, &crowded_out.first};
static u32 threads, idle, kernels;
static u64 versions[MOST_THREADS]; /* Of the memory that each thread is using, or 0. */

static void append(List *list, Stream *stream) { stream->next = NULL, *list->end = stream, list->end = &stream->next; }

static Stream *pop(List *list) {
    Stream *stream = list->first;
    if (stream && !(list->first = stream->next)) list->end = &list->first;
    return stream;
}

/* Running an item */

static void run_launch(const Item *item, const Memory *memory) {
    Plan *plan = item->plan;
    Launch launch = *plan->launch;
    memcpy(launch.grid, item->grid, sizeof launch.grid);
    launch.params = item->params, launch.shared_bytes += item->shared_bytes;
    launch.mappings = memory->mappings, launch.mapping_count = memory->count, launch.pages = memory->pages;
    bool quick = launch.optimise_after;
    double started = quick ? now() : 0, left = launch.optimise_after - plan->seconds;
    if (quick) launch.optimise_after = left > 1e-9 ? left : 1e-9;
    launch_kernel(&launch);
    if (quick) plan->seconds = plan->seconds + (now() - started);
    free(launch.written);
    if (launch.fault.kind || plan->served) plan->ended(&launch);
    if (launch.fault.kind) plan->context->failed = true;
}

/* Null if it is not mapped. Lessens `size` to what lies in the same mapping. */
static u8 *locate(const Memory *memory, u64 address, u64 *size) {
    const Mapping *mapping = find_mapping(&(Launch){.mappings = memory->mappings, .mapping_count = memory->count}, address);
    if (!mapping) return NULL;
    if (*size > mapping->start + mapping->size - address) *size = mapping->start + mapping->size - address;
    return mapping->host + (address - mapping->start);
}

static void transfer(const Item *item, const Memory *memory) {
    for (u64 done = 0, size; (size = item->size - done); done += size) {
        u8 *to = locate(memory, item->address + done, &size);
        const u8 *from = item->kind == COPY ? locate(memory, item->source + done, &size) : to;
        if (!to || !from) {
            item->context->fail(ILLEGAL_ADDRESS), item->context->failed = true;
            return;
        }
        if (item->kind == COPY) memmove(to, from, size);
        else if (item->unit == 1) memset(to, item->source, size);
        else if (item->unit == 2) for (u64 at = 0; at < size; at += 2) put(to + at, 2, item->source);
        else for (u64 at = 0; at < size; at += 4) put(to + at, 4, item->source);
    }
}

/* Scheduling, all with `lock` held */

static void *serve_streams(void *version);

static void make_runnable(Stream *stream) {
    append(&runnable, stream);
    if (idle) pthread_cond_signal(&posted);
}

/* One thread at a time is added, and only while none is free, so few are where items are brief. */
static bool have_thread(void) {
    if (runnable.first && !idle && threads < MOST_THREADS && !start_helper_thread(serve_streams, versions + threads))
        threads++, idle++;
    return threads;
}

static void want(Stream *stream, u64 position) {
    if (!stream->next_wanted || position < stream->next_wanted) stream->next_wanted = position;
}

static void finish_item(Stream *stream) {
    Item *item = stream->first;
    if (!(stream->first = item->next)) stream->end = &stream->first;
    free(item);
    if (++stream->done != stream->next_wanted) return;
    stream->next_wanted = 0;
    for (Stream *follower; (follower = pop(&stream->followers));) make_runnable(follower);
    pthread_cond_broadcast(&stream->passed);
}

static bool is_passed(const Event *event) { return !event->stream || event->stream->done >= event->position; }

static void run_stream(Stream *stream, u64 *version) {
    for (Item *item; (item = stream->first); finish_item(stream)) {
        if (item->kind == RECORD) {
            if (item->recorded->stream == stream && item->recorded->position == stream->done + 1)
                item->recorded->time = now();
        } else if (item->kind == WAIT) {
            if (is_passed(&item->awaited)) continue;
            want(item->awaited.stream, item->awaited.position);
            return append(&item->awaited.stream->followers, stream);
        } else if (item->kind == LAUNCH && kernels == MOST_KERNELS) {
            return append(&crowded_out, stream);
        } else {
            bool is_launch = item->kind == LAUNCH;
            const Context *context = is_launch ? item->plan->context : item->context;
            if (context->failed) continue;
            Memory memory = *context->memory;
            *version = memory.version, kernels += is_launch;
            have_thread();
            pthread_mutex_unlock(&lock);
            (is_launch ? run_launch : transfer)(item, &memory);
            pthread_mutex_lock(&lock);
            *version = 0, kernels -= is_launch;
            if (is_launch)
                for (Stream *other; (other = pop(&crowded_out));) make_runnable(other);
        }
    }
    stream->active = false;
}

static void *serve_streams(void *version) {
    pthread_mutex_lock(&lock);
    for (Stream *stream;; idle++) {
        while (!(stream = pop(&runnable))) pthread_cond_wait(&posted, &lock);
        idle--;
        run_stream(stream, version);
    }
    return NULL;
}

static void wait_for(Event place) {
    while (!is_passed(&place)) want(place.stream, place.position), pthread_cond_wait(&place.stream->passed, &lock);
}

static int push(Stream *stream, Item fields, const void *params, u64 size) {
    Item *item = malloc(sizeof *item + size);
    if (!item) return OUT_OF_MEMORY;
    *item = fields;
    if (size) memcpy(item->params, params, size);
    pthread_mutex_lock(&lock);
    *stream->end = item, stream->end = &item->next, stream->pushed++;
    if (item->kind == RECORD) *item->recorded = (Event){stream, stream->pushed, 0};
    if (item->kind == WAIT) item->awaited = *item->recorded;
    if (!stream->active) stream->active = true, make_runnable(stream);
    bool served = have_thread();
    pthread_mutex_unlock(&lock);
    return served ? 0 : OUT_OF_MEMORY;
}

/* What Python and queues.c call */

EXPORT int stream_create(Stream **made) {
    Stream *stream = *made = malloc(sizeof *stream);
    if (!stream) return OUT_OF_MEMORY;
    *stream = (Stream){.end = &stream->first, .followers.end = &stream->followers.first, .passed = PTHREAD_COND_INITIALIZER};
    return 0;
}

EXPORT int event_create(Event **made) { return (*made = calloc(1, sizeof **made)) ? 0 : OUT_OF_MEMORY; }

EXPORT int event_record(Event *event, Stream *stream) {
    return push(stream, (Item){.kind = RECORD, .recorded = event}, NULL, 0);
}

EXPORT int stream_wait(Stream *stream, Event *event) {
    return push(stream, (Item){.kind = WAIT, .recorded = event}, NULL, 0);
}

EXPORT int stream_launch(Plan *plan, u32 x, u32 y, u32 z, u32 width, u32 height, u32 depth, u32 shared_bytes,
                         Stream *stream, void *unused, void **extra) {
    Item item = {.kind = LAUNCH, .plan = plan, .grid = {x, y, z}, .shared_bytes = shared_bytes};
    return push(stream, item, extra[1], *(u64 *)extra[3]);
}

EXPORT int stream_copy(u64 to, u64 from, u64 size, Stream *stream, Context *context) {
    return push(stream, (Item){.kind = COPY, .context = context, .address = to, .source = from, .size = size}, NULL, 0);
}

EXPORT int stream_fill(u64 to, u32 value, u64 count, Stream *stream, Context *context, u32 unit) {
    Item item = {.kind = FILL, .context = context, .address = to, .source = value, .size = count * unit, .unit = unit};
    return push(stream, item, NULL, 0);
}

/* `event`, or else the place so many items before the end of `stream`. */
static int reach(const Event *event, Stream *stream, u64 before, bool wait) {
    pthread_mutex_lock(&lock);
    Event place = event ? *event : (Event){stream, stream->pushed > before ? stream->pushed - before : 0, 0};
    if (wait) wait_for(place);
    bool passed = is_passed(&place);
    pthread_mutex_unlock(&lock);
    return passed ? 0 : NOT_READY;
}

EXPORT int stream_query(Stream *stream) { return reach(NULL, stream, 0, false); }
EXPORT int stream_synchronize(Stream *stream) { return reach(NULL, stream, 0, true); }
EXPORT int stream_throttle(Stream *stream) { return reach(NULL, stream, DEPTH, true); }
EXPORT int event_query(Event *event) { return reach(event, NULL, 0, false); }
EXPORT int event_synchronize(Event *event) { return reach(event, NULL, 0, true); }

EXPORT int event_elapsed(float *milliseconds, Event *start, Event *end) {
    pthread_mutex_lock(&lock);
    *milliseconds = (end->time - start->time) * 1000;
    pthread_mutex_unlock(&lock);
    return 0;
}

/* Items that start from now on see this table. Gives its version. */
EXPORT u64 publish_memory(Memory *memory, const Mapping *mappings, u64 count, u64 pages) {
    static u64 latest;
    pthread_mutex_lock(&lock);
    u64 version = ++latest;
    *memory = (Memory){mappings, count, pages, version};
    pthread_mutex_unlock(&lock);
    return version;
}

EXPORT bool is_memory_in_use(u64 version) {
    bool used = false;
    pthread_mutex_lock(&lock);
    for (u32 n = 0; n < threads; n++) used |= versions[n] == version;
    pthread_mutex_unlock(&lock);
    return used;
}
