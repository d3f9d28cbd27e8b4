/* The lowest layer: the agent's end of protocol.h. It sends events, asks questions, and keeps the time. */
#pragma once
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>

#include "clock.h"
#include "containers.h"
#include "protocol.h"

#define WORDS(...) (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / 8

typedef struct {
    const uint64_t *words;
    size_t word_count;
    const char *bytes; /* followed by a NUL */
    size_t size;
    void *block; /* to free; NULL if the recorder is gone */
} Answer;

extern volatile int64_t *session;
extern bool recording; /* false once the recorder is gone: hooks then only pass calls on */
extern bool connected;
extern char window_range[];
extern uint8_t *contents_ring; /* LIMIT_CONTENTS bytes */

bool connect_to_recorder(void);
void emit(enum Event kind, const uint64_t *words, size_t word_count, const void *bytes, size_t size);
void emit_text(enum Event kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define note(...) emit_text(EVENT_NOTE, __VA_ARGS__)
#define note_gap(...) emit_text(EVENT_GAP, __VA_ARGS__)
Answer ask(enum Question kind, const uint64_t *words, size_t word_count, const void *first, size_t first_size,
           const void *second, size_t second_size);
void channel_after_fork(void);

/* One thread at a time may use these two. The room lasts until the next call, and need not be used. */
uint8_t *room_for_contents(size_t size);
uint64_t hand_over_contents(const uint8_t *start, size_t size); /* a part of the room. Gives its position */

/* The system's clock would be half of what a hooked call costs. So a thread reads it once in so many ticks of
 * the CPU's counter, and in between goes by the counter, at the rate that it had between the last two readings.
 */
enum { TICKS_BETWEEN_READINGS = 1 << 18 };

typedef struct {
    uint64_t ticks, time; /* at the last reading */
    uint64_t rate;        /* nanoseconds for 2^32 ticks; 0 if it is not known */
    uint64_t latest;
} Clock;

extern __thread Clock thread_clock;
uint64_t read_clock(uint64_t ticks_since);

/* Nanoseconds since the recording began. */
static inline uint64_t now(void) {
    Clock *clock = &thread_clock;
    uint64_t ticks = __builtin_ia32_rdtsc() - clock->ticks;
    bool is_recent = ticks < TICKS_BETWEEN_READINGS && clock->rate;
    uint64_t time = is_recent ? clock->time + (ticks * clock->rate >> 32) : read_clock(ticks);
    return clock->latest = MAX(clock->latest, time);
}

static inline uint64_t next_id(enum Session counter) {
    return __atomic_add_fetch(&session[counter], 1, __ATOMIC_RELAXED);
}

/* ---- Writing an event in place. It is inline so that a hooked call, which writes two, calls nothing. ---- */

/* Taking a lock would be a fifth of what a hooked call costs. So a thread that has long been the only writer
 * becomes the ring's *owner*, and then only raises its flag. Another thread pays to take that away.
 */
typedef struct {
    bool is_writing;
} Owner;

extern Ring *ring;
extern uint64_t room_until; /* spares us a look at the reader's cache line */
extern Owner *ring_owner;
extern __thread Owner *as_owner; /* NULL until the thread first is one */

typedef struct {
    Header *header; /* NULL if the recorder is gone */
    uint64_t *words;
    uint8_t *bytes;
    Owner *owner; /* NULL if the lock is held */
} OpenEvent;

void lock_ring(void);
void unlock_ring(void);
bool make_room(size_t size); /* at `written`, which it may move to the start of the ring */

static inline void leave_ring(Owner *owner) {
    if (owner) __atomic_store_n(&owner->is_writing, false, __ATOMIC_RELEASE);
    else unlock_ring();
}

/* With room for `most` bytes after the words. No other thread can write until end_event(). */
static inline OpenEvent begin_event(size_t word_count, size_t most) {
    Owner *owner = as_owner;
    if (owner) {
        __atomic_store_n(&owner->is_writing, true, __ATOMIC_RELAXED);
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (__atomic_load_n(&ring_owner, __ATOMIC_ACQUIRE) != owner) leave_ring(owner), owner = NULL;
    }
    if (!owner) lock_ring();
    size_t size = sizeof(Header) + 8 * word_count + most + 7;
    bool fits = ring->written + size <= room_until && ring->written % LIMIT_RING + size < LIMIT_RING;
    if (!fits && !make_room(size)) return leave_ring(owner), (OpenEvent){0};
    Header *header = (Header *)(ring->data + ring->written % LIMIT_RING);
    __builtin_prefetch(header + 256, 1), __builtin_prefetch(header + 264, 1);
    uint64_t *words = (uint64_t *)(header + 1);
    return (OpenEvent){header, words, (uint8_t *)(words + word_count), owner};
}

static inline void end_event(OpenEvent event, enum Event kind, size_t size) {
    size_t word_count = (uint64_t *)event.bytes - event.words;
    size += sizeof(Header) + 8 * word_count;
    *event.header = (Header){size, kind, word_count};
    __atomic_store_n(&ring->written, ring->written + ((size + 7) & ~(size_t)7), __ATOMIC_RELEASE);
    leave_ring(event.owner);
}
