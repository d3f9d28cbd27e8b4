// The worker's side of the ring: it submits the entries, and changes the grants for __init__.py.
// A worker has one ring. Python calls those that change grants and ranges one at a time.
#include <pthread.h>
#include <sched.h>

#include "clock.h"
#include "export.h"
#include "ring.h"

enum { SPIN_NANOSECONDS = 100000 };

typedef void Submit(uint64_t queue, uint64_t calls, uint64_t count, const uint64_t *changed, const void *params,
                    size_t param_bytes);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static bool draining;

EXPORT const uint64_t ring_bytes = sizeof(Ring);

static bool is_drained(const Ring *ring, uint32_t end) { return (int32_t)(ring->drained - end) >= 0; }

static void submit_entries(Ring *ring, Submit *submit, uint32_t end) {
    for (uint32_t at = ring->drained; at != end;) {
        const Entry *entry = (const Entry *)(ring->entries + at % ENTRY_BYTES);
        const Submission *work = &entry->work;
        if (work->queue)
            submit(work->queue, work->calls, work->count, entry->is_changed ? entry->changed : NULL, entry->params,
                   entry->param_bytes);
        atomic_store_explicit(&ring->drained, at += entry->bytes, memory_order_release);
    }
}

EXPORT bool has_entries(const Ring *ring) { return published(ring->state) != ring->drained; }

// Until all that has been published so far is submitted, by this thread or by another.
EXPORT void catch_up(Ring *ring, Submit *submit) {
    uint32_t end = published(ring->state);
    pthread_mutex_lock(&lock);
    while (!is_drained(ring, end)) {
        if (draining) {
            pthread_cond_wait(&progressed, &lock);
            continue;
        }
        draining = true;
        pthread_mutex_unlock(&lock);
        submit_entries(ring, submit, end);
        pthread_mutex_lock(&lock);
        draining = false;
        pthread_cond_broadcast(&progressed);
    }
    pthread_mutex_unlock(&lock);
}

// Until nothing has come for a while. The next entry after that comes with a byte.
EXPORT void drain(Ring *ring, Submit *submit) {
    do {
        for (uint64_t last = monotonic_ns(); monotonic_ns() - last < SPIN_NANOSECONDS;) {
            if (has_entries(ring)) catch_up(ring, submit), last = monotonic_ns();
            else sched_yield();
        }
        ring->awake = false;
    } while (has_entries(ring) && !atomic_exchange(&ring->awake, true));
}

static void change_state(Ring *ring, uint32_t flag, bool set) {
    for (uint64_t state = ring->state;;) {
        uint32_t low = ((uint32_t)state & ~flag) + (set ? flag : 0) + EPOCH_STEP;
        if (atomic_compare_exchange_weak(&ring->state, &state, state >> 32 << 32 | low)) return;
    }
}

EXPORT void refuse_work(Ring *ring, uint64_t refused) { change_state(ring, NO_WORK, refused); }

EXPORT void suspend(Ring *ring, uint64_t suspended) { change_state(ring, SUSPENDED, suspended); }

EXPORT void remove_grant(Ring *ring, uint64_t slot) {
    ring->tags[slot] = 0;
    change_state(ring, 0, false);
}

// Gives its slot, which may have been another grant's.
EXPORT uint64_t add_grant(Ring *ring, const Grant *grant) {
    static uint32_t turn;
    uint32_t tag = tag_of(grant->data, grant->key_bytes), first = bucket_of(tag), slot = first;
    while (slot < first + BUCKET && ring->tags[slot]) slot++;
    if (slot == first + BUCKET) remove_grant(ring, slot = first + turn++ % BUCKET);
    ring->grants[slot] = *grant;
    ring->tags[slot] = tag;
    return slot;
}

// False if there is no room.
EXPORT bool add_range(Ring *ring, uint64_t start, uint64_t end, bool is_shared, bool is_host_memory) {
    uint32_t count = ring->range_count, at = ranges_before(ring, start);
    if (count >= RANGES) return false;
    change_state(ring, RANGES_CHANGING, true);
    memmove(ring->ranges + at + 1, ring->ranges + at, (count - at) * sizeof(Range));
    ring->ranges[at] = (Range){start, end, is_shared, is_host_memory}, ring->range_count++;
    change_state(ring, RANGES_CHANGING, false);
    return true;
}

EXPORT void remove_range(Ring *ring, uint64_t start) {
    uint32_t after = ranges_before(ring, start);
    change_state(ring, RANGES_CHANGING, true);
    memmove(ring->ranges + after - 1, ring->ranges + after, (ring->range_count-- - after) * sizeof(Range));
    change_state(ring, RANGES_CHANGING, false);
}
