// Queues on top of a runtime's streams: CUDA's, HIP's, or the CPU device's, which all have CUDA's signatures.
//
// Every stream of the runtime is non-blocking. The order between the legacy queue and the blocking ones is made
// here, with events, so it is the same on every runtime and holds within one context only.
// native.py mirrors the structures, and never frees a Queue.
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "export.h"

typedef uint64_t u64;

enum { MOST_WORDS = 32, NOT_READY = 600, OUT_OF_MEMORY = 2 };
enum { GRID_AT = 1, EXTRA_AT = 10, BUFFER_POINTER = 1, BUFFER_SIZE = 2 };  // of cuLaunchKernel

#define EIGHT(word) word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)
#define TYPE(n) u64
// The caller clears the stack, so a function that takes fewer words ignores the others.
typedef int (*Function)(EIGHT(TYPE), EIGHT(TYPE), EIGHT(TYPE), EIGHT(TYPE));

typedef struct {
    Function function;
    const void *arguments;  // a kernel's
    uint32_t argument_bytes, stream_at;
    u64 words[MOST_WORDS];
} Call;

typedef struct {
    int (*bind)(u64 context);
    int (*record)(u64 event, u64 stream);
    int (*wait)(u64 stream, u64 event, unsigned flags);
    int (*query)(u64 stream);
    int (*synchronize)(u64 stream);
    u64 context, last_extra;
} Runtime;

typedef struct Queue Queue;

typedef struct {
    const Runtime *runtime;
    void (*fail)(int status);
    Queue *legacy, *first_busy;
    u64 blocking_submitted, seen_by_legacy;
} Group;

struct Queue {
    Group *group;
    u64 stream, event, blocking;
    _Atomic u64 submitted, settled;  // counts of submissions: all, and those that are known to be done
    u64 recorded, seen_by_legacy;    // of those, how many its event follows, and how many the legacy queue does
    u64 legacy_seen, listed;
    Queue *next_busy;
};

// A library's handle is given its stream by one call and used by the next, so submissions do not overlap.
static pthread_mutex_t submitting = PTHREAD_MUTEX_INITIALIZER, listing = PTHREAD_MUTEX_INITIALIZER;

EXPORT void bind_thread(const Runtime *runtime) {
    static __thread const Runtime *bound;
    if (bound != runtime && runtime->bind) runtime->bind(runtime->context);
    bound = runtime;
}

static bool is_settled(Queue *queue) { return queue->settled >= queue->submitted; }

// With `listing` held.
static size_t prune(Group *group) {
    size_t left = 0;
    for (Queue **link = &group->first_busy, *queue; (queue = *link);) {
        if (is_settled(queue)) *link = queue->next_busy, queue->listed = false;
        else link = &queue->next_busy, left++;
    }
    return left;
}

// Whether `visit` holds for each queue that may have work. It may block, so no lock is held meanwhile.
static bool each_busy(Group *group, bool blocking_only, bool (*visit)(Queue *, u64), u64 argument) {
    pthread_mutex_lock(&listing);
    Queue **queues = malloc((prune(group) + 1) * sizeof *queues), **end = queues;
    for (Queue *queue = group->first_busy; queues && queue; queue = queue->next_busy)
        if (queue->blocking || !blocking_only) *end++ = queue;
    pthread_mutex_unlock(&listing);
    if (!queues) group->fail(OUT_OF_MEMORY);
    Queue **next = queues;
    while (next != end && visit(*next, argument)) next++;
    bool all = next == end;
    free(queues);
    return all;
}

static bool follow(Queue *earlier, u64 stream) {
    const Runtime *runtime = earlier->group->runtime;
    if (earlier->stream == stream || is_settled(earlier)) return true;
    int status = earlier->recorded == earlier->submitted ? 0 : runtime->record(earlier->event, earlier->stream);
    earlier->recorded = earlier->submitted;
    if (status || (status = runtime->wait(stream, earlier->event, 0))) earlier->group->fail(status);
    return true;
}

static bool have_legacy_follow(Queue *earlier, u64 stream) {
    if (earlier->seen_by_legacy != earlier->submitted) follow(earlier, stream);
    earlier->seen_by_legacy = earlier->submitted;
    return true;
}

// For a Call.
EXPORT int follow_all(Group *group, u64 stream) { return !each_busy(group, false, follow, stream); }

static void order_implicitly(Queue *queue) {
    Group *group = queue->group;
    if (queue == group->legacy) {
        if (group->seen_by_legacy != group->blocking_submitted) each_busy(group, true, have_legacy_follow, queue->stream);
        group->seen_by_legacy = group->blocking_submitted;
    } else if (queue->blocking) {
        group->blocking_submitted++;
        if (!group->legacy || queue->legacy_seen == group->legacy->submitted) return;
        follow(group->legacy, queue->stream);
        queue->legacy_seen = group->legacy->submitted;
    }
}

static int make_call(const Runtime *runtime, const Call *call, u64 stream, const u64 *changed, const void *params,
                     size_t param_bytes) {
    _Alignas(64) uint8_t arguments[param_bytes ? call->argument_bytes : 1];
    u64 words[MOST_WORDS + 1], size = call->argument_bytes;
    u64 extra[] = {BUFFER_POINTER, (uintptr_t)call->arguments, BUFFER_SIZE, (uintptr_t)&size, runtime->last_extra};
    memcpy(words, call->words, sizeof call->words);
    words[call->stream_at] = stream;
    if (changed) memcpy(words + (call->arguments ? GRID_AT : 0), changed, 3 * sizeof *changed);
    if (call->arguments) words[EXTRA_AT] = (uintptr_t)extra;
    if (param_bytes) {
        memcpy(arguments, params, param_bytes);
        memcpy(arguments + param_bytes, (const uint8_t *)call->arguments + param_bytes, size - param_bytes);
        extra[1] = (uintptr_t)arguments;
    }
#define FIRST(n) words[n]
#define SECOND(n) words[8 + n]
#define THIRD(n) words[16 + n]
#define FOURTH(n) words[24 + n]
    return call->function(EIGHT(FIRST), EIGHT(SECOND), EIGHT(THIRD), EIGHT(FOURTH));
}

// For a stream that is being captured. Gives the first status that is not 0.
EXPORT int make_calls(const Runtime *runtime, u64 stream, const Call *calls, u64 count) {
    int status = 0;
    bind_thread(runtime);
    pthread_mutex_lock(&submitting);
    for (u64 n = 0; n < count && !status; n++) status = make_call(runtime, calls + n, stream, NULL, NULL, 0);
    pthread_mutex_unlock(&submitting);
    return status;
}

// `changed` is null, or three words for a launch's grid or a transfer's first. `params` replace a launch's.
EXPORT void queue_submit(Queue *queue, const Call *calls, u64 count, const u64 *changed, const void *params,
                         size_t param_bytes) {
    Group *group = queue->group;
    int status = 0;
    bind_thread(group->runtime);
    pthread_mutex_lock(&submitting);
    order_implicitly(queue);
    for (u64 n = 0; n < count && !status; n++)
        status = make_call(group->runtime, calls + n, queue->stream, changed, params, param_bytes);
    pthread_mutex_lock(&listing);
    queue->submitted++;
    if (!queue->listed) queue->listed = true, queue->next_busy = group->first_busy, group->first_busy = queue;
    pthread_mutex_unlock(&listing);
    pthread_mutex_unlock(&submitting);
    if (status) group->fail(status);
}

// Whether its own work is done. Work that has failed counts as done.
EXPORT bool queue_settle(Queue *queue, u64 wait) {
    const Runtime *runtime = queue->group->runtime;
    u64 submitted = queue->submitted, settled = queue->settled;
    if (settled >= submitted) return true;
    bind_thread(runtime);
    int status = (wait ? runtime->synchronize : runtime->query)(queue->stream);
    if (status == NOT_READY) return false;
    if (status) queue->group->fail(status);
    while (settled < submitted && !atomic_compare_exchange_weak(&queue->settled, &settled, submitted)) {}
    return true;
}

// Whether all is done that its next work would follow.
EXPORT bool queue_settle_ahead(Queue *queue, u64 wait) {
    Queue *legacy = queue->group->legacy;
    if (queue == legacy) return each_busy(queue->group, true, queue_settle, wait);
    return queue_settle(queue, wait) && (!queue->blocking || !legacy || queue_settle(legacy, wait));
}

EXPORT void group_synchronize(Group *group) { each_busy(group, false, queue_settle, true); }

// Gives a queue that nobody uses to a group, unless it still has work.
EXPORT bool queue_reuse(Queue *queue, Group *group, u64 blocking) {
    if (!queue_settle(queue, false)) return false;
    pthread_mutex_lock(&listing);
    if (queue->listed) prune(queue->group);
    queue->group = group, queue->blocking = blocking, queue->legacy_seen = 0;
    pthread_mutex_unlock(&listing);
    return true;
}

// For the check that Python's mirrors are right.
EXPORT const u64 layout[] = {sizeof(Call), sizeof(Runtime), sizeof(Group), sizeof(Queue)};
