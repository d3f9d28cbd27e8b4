// Calls that the worker has granted, made again without it. Whatever is in doubt here goes to the worker.
#include <errno.h>
#include <pthread.h>
#include <sched.h>

#include "channel.h"
#include "connect.h"
#include "pages.h"
#include "ring.h"

enum { NULL_PAGE = 4096, LOCK_ATTEMPTS = 200, SPINS = 100, ATTRIBUTE_BYTES = 72, MOST_ATTRIBUTES = 4 };
// So many of a thread's launches and transfers, a graph's included, are followed by a call to the worker, which
// holds a program back that is far ahead of its device. It is prime, so that each call of a loop gets its turn.
enum { LONGEST_RUN = 2039 };
enum { CHANGED = 3, PARAMS = CHANGED, ATTRIBUTES, ATTRIBUTE_COUNT, FIRST_OF_LAUNCH_KEY = ATTRIBUTE_COUNT };

static Ring *_Atomic ring;
static int doorbell = -1;
static atomic_flag publishing = ATOMIC_FLAG_INIT;

static __thread struct {
    uint64_t facts;  // of its last answer
    uint32_t run;
} thread;

void begin_repeating(int socket) {
    int file;
    doorbell = socket;
    if (!receive_handles(socket, &file, 1)) return;
    ring = map_shared(file, sizeof(Ring));
    close_handle(file);
}

void forget_ring(void) {
    if (ring) unmap_shared(ring, sizeof(Ring));
    if (doorbell >= 0) close_handle(doorbell);
    ring = NULL, doorbell = -1, thread.facts = 0;
    atomic_flag_clear(&publishing);
}

void note_answer(uint64_t answered) { thread.facts = answered; }

// Reading the call

static bool read_field(const Field *field, const ApiFrame *frame, uint64_t *value) {
    uint64_t word = api_location(frame, field->location);
    *value = 0;
    if (!field->indirect) *value = api_narrow(word >> 8 * field->offset, field->width);
    else if (word < NULL_PAGE) return false;
    else memcpy(value, (const char *)word + field->offset, field->width);
    return true;
}

static bool add_to_key(Key *key, const void *data, size_t size) {
    if (size > sizeof key->data - key->size) return key->size = 0;
    memcpy(key->data + key->size, data, size);
    return key->size += size;
}

// The thread's token stands for the thread and its current context.
static void begin_key(Key *key, const Export *export) {
    uint64_t head[] = {(uintptr_t)export, thread.facts >> TOKEN_SHIFT};
    key->size = 0;
    add_to_key(key, head, sizeof head);
}

// Finding a grant

// `grant` is a copy, which was valid while the low half of the ring's state was `*seen`.
static bool find_grant(Ring *shared, const Key *key, Grant *grant, uint32_t *seen) {
    uint32_t tag = tag_of(key->data, key->size), first = bucket_of(tag);
    *seen = shared->state;
    for (uint32_t slot = first; slot < first + BUCKET && !(*seen & (SUSPENDED | RANGES_CHANGING)); slot++) {
        if (shared->tags[slot] != tag) continue;
        *grant = shared->grants[slot];
        atomic_thread_fence(memory_order_acquire);
        if ((uint32_t)shared->state != *seen) return false;
        if (grant->key_bytes == key->size && !memcmp(grant->data, key->data, key->size)) return true;
    }
    return false;
}

static const Range *range_of(const Ring *shared, uint64_t address, uint64_t size) {
    uint32_t before = ranges_before(shared, address);
    if (!before) return NULL;
    const Range *range = &shared->ranges[before - 1];
    return address < range->end && size <= range->end - address ? range : NULL;
}

// Publishing

// It gives up in time, as a signal may have stopped the holder, which may be this very thread.
static bool lock_ring(void) {
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (!atomic_flag_test_and_set_explicit(&publishing, memory_order_acquire)) return true;
        if (attempt < SPINS) __builtin_ia32_pause();
        else sched_yield();
    }
    return false;
}

static void ring_doorbell(void) {
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    send_all(doorbell, "", 1);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static bool gather(uint8_t *params, const Grant *grant, const void *const *values) {
    memset(params, 0, grant->param_bytes);
    for (size_t n = 0; n < grant->detail_bytes / sizeof(Parameter); n++) {
        Parameter parameter;
        memcpy(&parameter, grant->data + grant->key_bytes + n * sizeof parameter, sizeof parameter);
        if ((uintptr_t)values < NULL_PAGE || (uintptr_t)values[n] < NULL_PAGE) return false;
        memcpy(params + parameter.offset, values[n], parameter.size);
    }
    return true;
}

static bool write_entry(Ring *shared, uint32_t seen, const Grant *grant, const uint64_t *changed, const void *values) {
    uint64_t state = shared->state;
    uint32_t bytes = (sizeof(Entry) + grant->param_bytes + ENTRY_ALIGNMENT - 1) & -ENTRY_ALIGNMENT;
    uint32_t at = published(state) % ENTRY_BYTES, skipped = at + bytes > ENTRY_BYTES ? ENTRY_BYTES - at : 0;
    if ((uint32_t)state != seen || published(state) - shared->drained + skipped + bytes > ENTRY_BYTES) return false;
    if (skipped) *(Entry *)(shared->entries + at) = (Entry){.bytes = skipped}, at = 0;
    Entry *entry = (Entry *)(shared->entries + at);
    *entry = (Entry){.bytes = bytes, .param_bytes = grant->param_bytes, .work = grant->work, .is_changed = !!changed};
    if (changed) memcpy(entry->changed, changed, sizeof entry->changed);
    return (!grant->param_bytes || gather(entry->params, grant, values)) &&
           atomic_compare_exchange_strong(&shared->state, &state, state + ((uint64_t)(skipped + bytes) << 32));
}

static bool ends_run(const Grant *grant) {
    uint64_t run = thread.run + grant->work.count;
    thread.run = run % LONGEST_RUN;
    return run >= LONGEST_RUN;
}

static bool publish(Ring *shared, uint32_t seen, const Grant *grant, const uint64_t *changed, const void *values) {
    if (seen & NO_WORK || ends_run(grant) || !lock_ring()) return false;
    bool done = write_entry(shared, seen, grant, changed, values);
    atomic_flag_clear_explicit(&publishing, memory_order_release);
    if (done && !shared->awake && !atomic_exchange(&shared->awake, true)) ring_doorbell();
    return done;
}

// The forms

static bool add_attributes(Key *key, uint64_t attributes, uint64_t count) {
    if (count > MOST_ATTRIBUTES || (count && attributes < NULL_PAGE)) return key->size = 0;
    for (uint64_t n = 0; n < count; n++) add_to_key(key, (const char *)attributes + n * ATTRIBUTE_BYTES, 4);
    return true;
}

static bool is_possible_grid(const uint64_t *grid) {
    return grid[0] - 1 < MOST_GRID_X && grid[1] - 1 < MOST_GRID_Y && grid[2] - 1 < MOST_GRID_Z;
}

// Not one that has to be done when its call returns: see `issue` in driver/copies.py.
static bool is_possible_transfer(const Ring *shared, const Form *form, const uint64_t *values) {
    uint64_t size = values[2] * form->unit;
    if (!size || values[2] >> 56 || values[0] % form->unit) return false;
    const Range *to = range_of(shared, values[0], size);
    if (!to || (form->blocking && to->is_shared)) return false;
    if (form->kind == FILL) return true;
    const Range *source = range_of(shared, values[1], size);
    return source && !(form->blocking && source->is_shared) && !(to->is_host_memory && source->is_host_memory);
}

static bool repeat_with_changes(Ring *shared, const Export *export, const ApiFrame *frame, Key *key) {
    const Form *form = form_of(export);
    uint64_t values[MOST_FIELDS];
    for (unsigned n = 0; n < form->field_count; n++)
        if (!read_field(&form->fields[n], frame, &values[n])) return false;
    bool is_launch = form->kind == LAUNCH;
    unsigned first = is_launch ? FIRST_OF_LAUNCH_KEY : CHANGED;
    begin_key(key, export);
    add_to_key(key, values + first, (form->field_count - first) * sizeof *values);
    if (is_launch && !add_attributes(key, values[ATTRIBUTES], values[ATTRIBUTE_COUNT])) return false;
    Grant grant;
    uint32_t seen;
    return find_grant(shared, key, &grant, &seen) &&
           (is_launch ? is_possible_grid(values) : is_possible_transfer(shared, form, values)) &&
           publish(shared, seen, &grant, values, is_launch ? (const void *)values[PARAMS] : NULL);
}

bool repeat_by_form(const Export *export, const ApiFrame *frame, Key *key) {
    key->size = 0;
    if (!__atomic_load_n(&export->plan, __ATOMIC_ACQUIRE) || !(thread.facts & INITIALIZED) || worker_is_gone) return false;
    Ring *shared;
    switch (form_of(export)->kind) {
    case LAST_ERROR: return !(thread.facts & ERROR_PENDING);
    case GET_DEVICE: return frame->gpr[0] >= NULL_PAGE && (*(int32_t *)frame->gpr[0] = 0, true);
    case LAUNCH:
    case COPY:
    case FILL: return (shared = ring) && repeat_with_changes(shared, export, frame, key);
    default: return false;
    }
}

bool repeat_exactly(const Export *export, const void *arguments, size_t size, Key *key) {
    Ring *shared = ring;
    if (!shared || worker_is_gone || !(thread.facts & INITIALIZED) || form_of(export)->kind != EXACT) return false;
    Grant grant;
    uint32_t seen;
    begin_key(key, export);
    if (!add_to_key(key, arguments, size) || !find_grant(shared, key, &grant, &seen)) return false;
    return store_outputs(grant.data + grant.key_bytes, grant.detail_bytes) &&
           (!grant.work.queue || publish(shared, seen, &grant, NULL, NULL));
}
