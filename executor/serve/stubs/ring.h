// The memory through which the stubs repeat calls without the worker's Python. ring/__init__.py explains it.
// repeat.c is the program's side, and ring/drain.c the worker's.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "protocol.h"

enum { ENTRY_BYTES = 1 << 20, GRANTS = 1 << 13, BUCKET = 8, RANGES = 1 << 12, ENTRY_ALIGNMENT = 64 };

// The low half of `Ring.state`. The worker changes it whenever it takes anything back, so a call that looked
// before then fails to publish its entry, and goes to the worker instead.
enum { NO_WORK = 1, SUSPENDED = 2, RANGES_CHANGING = 4, EPOCH_STEP = 8 };

// For `queue_submit` in translate/queues/queues.c. Its addresses are the worker's.
typedef struct {
    uint64_t queue, calls, count;
} Submission;

typedef struct {
    Submission work;  // none if `queue` is 0
    uint16_t key_bytes, detail_bytes;
    uint32_t param_bytes;
    uint8_t data[GRANT_BYTES];  // the key, then the detail: a launch's `Parameter`s, or else the answer's stores
} Grant;

typedef struct {
    uint16_t offset, size;
} Parameter;

// An allocation that transfers may use.
typedef struct {
    uint64_t start, end;
    bool is_shared, is_host_memory;  // the program can reach it; it is pinned or registered
} Range;

typedef struct {
    uint32_t bytes, param_bytes;  // `bytes` leads to the next entry
    Submission work;              // none in the entry that fills the end of the ring
    uint64_t is_changed, changed[3];
    uint8_t params[];
} Entry;

typedef struct {
    _Alignas(64) _Atomic uint64_t state;  // its high half counts the bytes that have been published
    _Alignas(64) _Atomic uint32_t drained;
    _Alignas(64) _Atomic uint32_t awake;  // if not, the next to publish sends the worker a byte
    _Alignas(64) uint32_t range_count;
    Range ranges[RANGES];           // in order
    _Atomic uint32_t tags[GRANTS];  // of each grant's key, or 0 where there is none
    Grant grants[GRANTS];
    _Alignas(ENTRY_ALIGNMENT) uint8_t entries[ENTRY_BYTES];
} Ring;

static inline uint32_t published(uint64_t state) { return state >> 32; }

static inline uint32_t tag_of(const uint8_t *key, size_t size) {
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, key + at, size - at < 8 ? size - at : 8);
        hash = (hash ^ word ^ hash >> 29) * 0x9E3779B97F4A7C15ull;
    }
    return hash >> 32 | 1;
}

static inline uint32_t bucket_of(uint32_t tag) { return (tag >> 1) % (GRANTS / BUCKET) * BUCKET; }

// How many ranges start at or before the address.
static inline uint32_t ranges_before(const Ring *ring, uint64_t address) {
    uint32_t low = 0, high = *(const volatile uint32_t *)&ring->range_count;
    for (high = high < RANGES ? high : RANGES; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (ring->ranges[middle].start <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}
