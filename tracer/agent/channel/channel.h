/* The lowest layer: the agent's end of protocol.h. It sends events, asks questions, and keeps the time. */
#pragma once
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>

#include "clock.h"
#include "containers.h"
#include "protocol.h"
#include "ring.h"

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
