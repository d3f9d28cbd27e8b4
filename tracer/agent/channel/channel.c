/* The agent's end of protocol.h. A full ring makes the program wait; a recorder that is gone does not. */
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "channel.h"
#include "connect.h"
#include "pages.h"
#include "this_process.h"

volatile int64_t *session;
bool recording = true;
bool connected;
char window_range[1024];

static Ring *ring;
static uint64_t room_until; /* spares us a look at the reader's cache line */
static uint64_t epoch;
static char writing, connecting;

/* The clock would be half of what a hooked call costs. So a thread reads it once in so many ticks of the
 * CPU's counter, and in between goes by the counter, at the rate that it had between the last two readings.
 */
uint64_t now(void) {
    enum { TICKS = 1 << 18 };
    static __thread uint64_t then_ticks, then, rate, last; /* the rate is nanoseconds for 2^32 ticks */
    uint64_t ticks = __builtin_ia32_rdtsc() - then_ticks, time;
    if (ticks < TICKS && rate) {
        time = then + (ticks * rate >> 32);
    } else {
        time = monotonic_ns() - epoch;
        if (ticks >= TICKS) {
            rate = then && ticks < 1ull << 32 && time - then < 1ull << 32 ? ((time - then) << 32) / ticks : 0;
            then_ticks += ticks, then = time;
        }
    }
    return last = MAX(last, time);
}

static void acquire(char *flag) {
    for (unsigned tries = 0; __atomic_test_and_set(flag, __ATOMIC_ACQUIRE); tries++) {
        if (tries < 200) __builtin_ia32_pause();
        else if (tries < 220) sched_yield();
        else sleep_ns(100000);
    }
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
        int handles[2];
        Answer hello = exchange((Header){0, ASK_HELLO, 0}, (Part[3]){0}, handles, COUNT(handles));
        if (hello.block) {
            session = map_shared(handles[0], 8 * SESSION_SIZE);
            ring = map_shared(handles[1], sizeof *ring);
            close_handle(handles[0]), close_handle(handles[1]);
            snprintf(window_range, sizeof window_range, "%s", hello.bytes);
            free(hello.block);
            if (!(recording = session && ring))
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
    ring = NULL;
    room_until = writing = connecting = connected = 0;
}

static bool wait_for_room(uint64_t end) {
    for (unsigned waits = 1; recording; waits++) {
        room_until = __atomic_load_n(&ring->read, __ATOMIC_ACQUIRE) + LIMIT_RING;
        if (end <= room_until) return true;
        sleep_ns(200000);
        if (waits % 1000 == 0) free(ask(ASK_ALIVE, NULL, 0, NULL, 0, NULL, 0).block);
    }
    return false;
}

void emit(enum Event kind, const uint64_t *words, size_t word_count, const void *bytes, size_t size) {
    size = MIN(size, (size_t)LIMIT_EVENT);
    Header header = {sizeof header + 8 * word_count + size, kind, word_count};
    size_t padded = (header.size + 7) & ~7u;
    acquire(&writing);
    uint64_t at = ring->written % LIMIT_RING;
    uint64_t skipped = at + padded > LIMIT_RING ? LIMIT_RING - at : 0;
    uint64_t end = ring->written + skipped + padded;
    if (end <= room_until || wait_for_room(end)) {
        if (skipped) *(Header *)(ring->data + at) = (Header){.kind = EVENT_WRAP};
        uint64_t *out = (uint64_t *)(ring->data + (skipped ? 0 : at));
        __builtin_prefetch(out + 128, 1);
        memcpy(out++, &header, sizeof header);
        for (size_t i = 0; i < word_count; i++) *(volatile uint64_t *)out++ = words[i];
        if (size) memcpy(out, bytes, size);
        __atomic_store_n(&ring->written, end, __ATOMIC_RELEASE);
    }
    release(&writing);
}

void emit_text(enum Event kind, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    emit(kind, NULL, 0, text, strlen(text));
}
