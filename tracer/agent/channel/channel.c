/* The agent's end of protocol.h. A full ring makes the program wait; a recorder that is gone does not. */
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "channel.h"
#include "connect.h"
#include "fence.h"
#include "pages.h"
#include "this_process.h"

volatile int64_t *session;
bool recording = true;
bool connected;
char window_range[1024];

uint8_t *contents_ring;
Ring *ring;
uint64_t room_until;
Owner *ring_owner;
__thread Owner *as_owner;
__thread Clock thread_clock;

enum { EVENTS_TO_OWN_THE_RING = 4096, CONTENTS_ALIGNMENT = 256 };

static uint64_t epoch, contents_written;
static char writing, connecting;
static bool can_fence;

uint64_t read_clock(uint64_t ticks) {
    Clock *clock = &thread_clock;
    uint64_t time = monotonic_ns() - epoch, passed = time - clock->time;
    if (ticks >= TICKS_BETWEEN_READINGS) {
        clock->rate = clock->time && ticks < 1ull << 32 && passed < 1ull << 32 ? (passed << 32) / ticks : 0;
        clock->ticks += ticks, clock->time = time;
    }
    return time;
}

static void back_off(unsigned tries) {
    if (tries < 200) __builtin_ia32_pause();
    else if (tries < 220) sched_yield();
    else sleep_ns(100000);
}

static void acquire(char *flag) {
    for (unsigned tries = 0; __atomic_test_and_set(flag, __ATOMIC_ACQUIRE) && !is_last_thread_at_exit(); tries++)
        back_off(tries);
}

static void release(char *flag) { __atomic_clear(flag, __ATOMIC_RELEASE); }

typedef struct {
    const void *data;
    size_t size;
} Part;

static int open_connection(void) {
    static char listener[LISTENER_NAME_BYTES]; /* the program may change its environment */
    if (!*listener) read_variable("ZLUDA_TRACE_RECORDER", listener, sizeof listener);
    return connect_to_listener(listener, NULL);
}

/* The handles follow the answer. */
static Answer exchange(Header header, const Part parts[3], int *handles, size_t handle_count) {
    int saved = errno, channel = recording ? open_connection() : -1;
    header.size = sizeof header + parts[0].size + parts[1].size + parts[2].size;
    bool fine = channel >= 0 && send_all(channel, &header, sizeof header);
    for (int i = 0; i < 3; i++) fine = fine && send_all(channel, parts[i].data, parts[i].size);
    fine = fine && receive_all(channel, &header, sizeof header);
    size_t size = fine ? header.size - sizeof header : 0;
    char *block = zeroed(size);
    fine = fine && receive_all(channel, block, size) && (!handle_count || receive_handles(channel, handles, handle_count));
    if (channel >= 0) close_handle(channel);
    errno = saved;
    if (!fine) {
        free(block);
        recording = false;
        return (Answer){0};
    }
    size_t word_bytes = sizeof(uint64_t) * header.word_count;
    return (Answer){(uint64_t *)block, header.word_count, block + word_bytes, size - word_bytes, block};
}

Answer ask(enum Question kind, const uint64_t *words, size_t word_count, const void *first, size_t first_size,
           const void *second, size_t second_size) {
    Part parts[] = {{words, 8 * word_count}, {first, first_size}, {second, second_size}};
    return exchange((Header){0, kind, word_count}, parts, NULL, 0);
}

bool connect_to_recorder(void) {
    acquire(&connecting);
    if (!connected && recording) {
        int handles[3];
        Answer hello = exchange((Header){0, ASK_HELLO, 0}, (Part[3]){0}, handles, COUNT(handles));
        if (hello.block) {
            session = map_shared(handles[0], 8 * SESSION_SIZE);
            /* Page faults would show only where nothing but calls is recorded. */
            bool only_calls = session && session[SESSION_LEVEL] == LEVEL_CALLS;
            ring = (only_calls ? map_shared : map_shared_on_demand)(handles[1], sizeof *ring);
            contents_ring = map_shared_on_demand(handles[2], LIMIT_CONTENTS);
            for (size_t i = 0; i < COUNT(handles); i++) close_handle(handles[i]);
            can_fence = prepare_thread_fences();
            snprintf(window_range, sizeof window_range, "%s", hello.bytes);
            free(hello.block);
            if (!(recording = session && ring && contents_ring))
                fputs("zluda-trace: no room for the ring: this process is not recorded\n", stderr);
        }
        if (recording) epoch = session[SESSION_EPOCH];
        __atomic_store_n(&connected, recording, __ATOMIC_RELEASE);
    }
    release(&connecting);
    return recording;
}

void channel_after_fork(void) {
    if (ring) unmap_shared(ring, sizeof *ring);
    if (contents_ring) unmap_shared(contents_ring, LIMIT_CONTENTS);
    ring = NULL, contents_ring = NULL, ring_owner = NULL;
    room_until = contents_written = writing = connecting = connected = 0;
}

/* After the fence, either the owner has seen that it is none, or we see its flag. */
void lock_ring(void) {
    acquire(&writing);
    const Owner *owner = ring_owner;
    if (!owner) return;
    __atomic_store_n(&ring_owner, NULL, __ATOMIC_SEQ_CST);
    fence_all_threads();
    for (unsigned tries = 0; __atomic_load_n(&owner->is_writing, __ATOMIC_ACQUIRE) && !is_last_thread_at_exit(); tries++)
        back_off(tries);
}

/* An Owner is never freed: another thread may look at it when its own has ended. */
void unlock_ring(void) {
    static const void *last_writer;
    static unsigned streak;
    streak = last_writer == &as_owner ? streak + 1 : 0;
    last_writer = &as_owner;
    if (streak >= EVENTS_TO_OWN_THE_RING && can_fence) {
        if (!as_owner) as_owner = zeroed(sizeof *as_owner);
        __atomic_store_n(&ring_owner, as_owner, __ATOMIC_RELEASE);
    }
    release(&writing);
}

/* Until the recorder has read so much. False if it is gone. */
static bool wait_for_reader(const uint64_t *read, int64_t position) {
    for (unsigned waits = 1; recording; waits++) {
        if ((int64_t)__atomic_load_n(read, __ATOMIC_ACQUIRE) >= position) return true;
        sleep_ns(100000);
        if (waits % 2000 == 0) free(ask(ASK_ALIVE, NULL, 0, NULL, 0, NULL, 0).block);
    }
    return false;
}

bool make_room(size_t size) {
    uint64_t at = ring->written % LIMIT_RING, skipped = at + size < LIMIT_RING ? 0 : LIMIT_RING - at;
    if (!wait_for_reader(&ring->read, ring->written + skipped + size - LIMIT_RING)) return false;
    room_until = __atomic_load_n(&ring->read, __ATOMIC_ACQUIRE) + LIMIT_RING;
    if (skipped) {
        *(Header *)(ring->data + at) = (Header){.kind = EVENT_WRAP};
        __atomic_store_n(&ring->written, ring->written + skipped, __ATOMIC_RELEASE);
    }
    return true;
}

uint8_t *room_for_contents(size_t size) {
    uint64_t at = contents_written % LIMIT_CONTENTS;
    if (at + size > LIMIT_CONTENTS) contents_written += LIMIT_CONTENTS - at;
    wait_for_reader(&ring->contents_read, contents_written + size - LIMIT_CONTENTS);
    return contents_ring + contents_written % LIMIT_CONTENTS;
}

uint64_t hand_over_contents(const uint8_t *start, size_t size) {
    uint64_t position = contents_written + (start - contents_ring - contents_written % LIMIT_CONTENTS);
    contents_written = position + (size + CONTENTS_ALIGNMENT - 1) / CONTENTS_ALIGNMENT * CONTENTS_ALIGNMENT;
    return position;
}

void emit(enum Event kind, const uint64_t *words, size_t word_count, const void *bytes, size_t size) {
    size = MIN(size, (size_t)LIMIT_EVENT);
    OpenEvent event = begin_event(word_count, size);
    if (!event.header) return;
    for (size_t i = 0; i < word_count; i++) *(volatile uint64_t *)&event.words[i] = words[i];
    if (size) memcpy(event.bytes, bytes, size);
    end_event(event, kind, size);
}

void emit_text(enum Event kind, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    emit(kind, NULL, 0, text, strlen(text));
}
