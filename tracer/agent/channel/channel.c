/* The agent's end of protocol.h. A full ring makes the program wait; a recorder that is gone does not. */
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "channel.h"
#include "connect.h"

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
        struct timespec clock;
        clock_gettime(CLOCK_MONOTONIC, &clock);
        time = clock.tv_sec * 1000000000ull + clock.tv_nsec - epoch;
        if (ticks >= TICKS) {
            rate = then && ticks < 1ull << 32 && time - then < 1ull << 32 ? ((time - then) << 32) / ticks : 0;
            then_ticks += ticks, then = time;
        }
    }
    return last = MAX(last, time);
}

void sleep_for(uint64_t nanoseconds) {
    int saved = errno;
    nanosleep(&(struct timespec){0, nanoseconds}, NULL);
    errno = saved;
}

static void acquire(char *flag) {
    for (unsigned tries = 0; __atomic_test_and_set(flag, __ATOMIC_ACQUIRE); tries++) {
        if (tries < 200) __builtin_ia32_pause();
        else if (tries < 220) sched_yield();
        else sleep_for(100000);
    }
}

static void release(char *flag) { __atomic_clear(flag, __ATOMIC_RELEASE); }

static int open_socket(void) {
    static char listener[LISTENER_NAME_BYTES]; /* the program may change its environment */
    const char *name = *listener ? NULL : getenv("ZLUDA_TRACE_RECORDER");
    if (name) strncpy(listener, name, sizeof listener - 1);
    return connect_to_listener(listener, NULL);
}

static Answer exchange(Header header, const struct iovec parts[3], int descriptors[2]) {
    int saved = errno, channel = recording ? open_socket() : -1;
    header.size = sizeof header + parts[0].iov_len + parts[1].iov_len + parts[2].iov_len;
    bool fine = channel >= 0 && send_all(channel, &header, sizeof header);
    for (int i = 0; i < 3; i++) fine = fine && send_all(channel, parts[i].iov_base, parts[i].iov_len);
    fine = fine && receive_all(channel, &header, sizeof header, descriptors);
    size_t size = fine ? header.size - sizeof header : 0;
    char *block = zeroed(size);
    fine = fine && receive_all(channel, block, size, descriptors);
    if (channel >= 0) close(channel);
    errno = saved;
    if (!fine) {
        free(block);
        recording = false;
        return (Answer){0};
    }
    size_t word_bytes = 8ul * header.word_count;
    return (Answer){(uint64_t *)block, header.word_count, block + word_bytes, size - word_bytes, block};
}

Answer ask(enum Question kind, const uint64_t *words, size_t word_count, const void *first, size_t first_size,
           const void *second, size_t second_size) {
    struct iovec parts[] = {
        {(void *)words, 8 * word_count}, {(void *)first, first_size}, {(void *)second, second_size}};
    return exchange((Header){0, kind, word_count}, parts, (int[2]){0});
}

static void *map_shared(int descriptor, size_t size) {
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    close(descriptor);
    return mapping == MAP_FAILED ? NULL : mapping;
}

bool connect_to_recorder(void) {
    acquire(&connecting);
    if (!connected && recording) {
        int descriptors[2] = {-1, -1};
        Answer hello = exchange((Header){0, ASK_HELLO, 0}, (struct iovec[3]){0}, descriptors);
        if (hello.block) {
            session = map_shared(descriptors[0], 8 * SESSION_SIZE);
            ring = map_shared(descriptors[1], sizeof *ring);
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
    if (ring) munmap(ring, sizeof *ring);
    ring = NULL;
    room_until = writing = connecting = connected = 0;
}

static bool wait_for_room(uint64_t end) {
    for (unsigned waits = 1; recording; waits++) {
        room_until = __atomic_load_n(&ring->read, __ATOMIC_ACQUIRE) + LIMIT_RING;
        if (end <= room_until) return true;
        sleep_for(200000);
        if (waits % 1000 == 0) free(ask(ASK_ALIVE, NULL, 0, NULL, 0, NULL, 0).block);
    }
    return false;
}

void emit(enum Event kind, const uint64_t *words, size_t word_count, const void *bytes, size_t size) {
    size = MIN(size, (size_t)LIMIT_EVENT);
    Header header = {sizeof header + 8 * word_count + size, kind, word_count};
    size_t padded = (header.size + 7) & ~7ul;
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
