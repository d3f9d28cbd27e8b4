/* Writing an event into the ring. It is in a header so that a hooked call, which writes two, calls nothing. */
#pragma once
#include <stdbool.h>
#include <string.h>

#include "protocol.h"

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
