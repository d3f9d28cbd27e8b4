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

bool connect_to_recorder(void);
uint64_t now(void); /* nanoseconds since the recording began */
void emit(enum Event kind, const uint64_t *words, size_t word_count, const void *bytes, size_t size);
void emit_text(enum Event kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define note(...) emit_text(EVENT_NOTE, __VA_ARGS__)
#define note_gap(...) emit_text(EVENT_GAP, __VA_ARGS__)
Answer ask(enum Question kind, const uint64_t *words, size_t word_count, const void *first, size_t first_size,
           const void *second, size_t second_size);
void channel_after_fork(void);

static inline uint64_t next_id(enum Session counter) {
    return __atomic_add_fetch(&session[counter], 1, __ATOMIC_RELAXED);
}
