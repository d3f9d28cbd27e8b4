/* Reads a stretch of a ring. Calls come by the million, so they are paired with their returns here, and leave
 * as finished rows, as do their callers. Every other event is only pointed out. ring.py has the other half.
 */
#include <stddef.h>
#include <string.h>

#include "export.h"
#include "protocol.h"

enum { MOST_CALLS = 1 << 14, MOST_OTHERS = 1 << 12, MOST_OPEN = 256, STRETCH = 16 << 20 };
enum { MOST_EVENT_BYTES = LIMIT_EVENT + 4096 };
enum { ID, PARENT, DEPTH, THREAD, FUNCTION, START, DURATION, STATUS, STREAM, RANGE, COLUMNS };

typedef struct {
    uint64_t call_count, other_count, end, damaged, caller_count;
    int64_t calls[MOST_CALLS][COLUMNS]; /* a duration of -1: it is still in flight */
    int64_t blob_ends[MOST_CALLS + 1];
    int64_t callers[MOST_CALLS][2];
    uint64_t others[MOST_OTHERS]; /* where they are in the stretch */
    uint8_t blobs[STRETCH + MOST_EVENT_BYTES];
    const Header *entered[MOST_CALLS], *left[MOST_CALLS];
} Batch;

EXPORT const size_t batch_layout[] = {
    sizeof(Batch), offsetof(Batch, calls), offsetof(Batch, blob_ends),
    offsetof(Batch, others), offsetof(Batch, blobs), offsetof(Ring, read),
    offsetof(Batch, callers), offsetof(Ring, contents_read)};

static size_t append_bytes(uint8_t *to, const Header *event) {
    size_t start = sizeof *event + 8 * event->word_count;
    memcpy(to, (const uint8_t *)event + start, event->size - start);
    return event->size - start;
}

/* The ring is in the program's memory, where a stray store can reach it. */
static int is_damaged(const Header *event, size_t room) {
    return event->size < sizeof *event + 8 * event->word_count || event->size > MOST_EVENT_BYTES ||
           event->size > room || (event->kind == EVENT_ENTER && event->word_count != 8);
}

/* Only the first `present` bytes of the stretch may be at hand. */
EXPORT void drain(const uint8_t *data, size_t present, size_t size, Batch *batch) {
    size_t at = 0, calls = 0, others = 0, open[MOST_OPEN], open_count = 0;
    batch->damaged = batch->caller_count = 0;
    while (at < present && calls < MOST_CALLS && others < MOST_OTHERS && at < STRETCH &&
           batch->caller_count < MOST_CALLS) {
        size_t offset = at;
        const Header *event = (const Header *)(data + offset);
        const int64_t *words = (const int64_t *)(event + 1);
        if (event->kind == EVENT_WRAP) {
            at = size;
            break;
        }
        if ((batch->damaged = is_damaged(event, size - at)) || event->size > present - at) break;
        at += (event->size + 7) & ~7u;

        size_t match = event->kind == EVENT_LEAVE && event->word_count == 3 ? open_count : 0;
        while (match && batch->calls[open[match - 1]][ID] != words[0]) match--;
        if (match) {
            size_t row = open[match - 1];
            open[match - 1] = open[--open_count];
            batch->calls[row][DURATION] = words[1], batch->calls[row][STATUS] = words[2];
            batch->left[row] = event;
        } else if (event->kind == EVENT_ENTER) {
            int64_t *row = batch->calls[calls];
            memcpy(row, words, 8 * DURATION);
            row[DURATION] = -1, row[STATUS] = 0, row[STREAM] = words[6], row[RANGE] = words[7];
            batch->entered[calls] = event, batch->left[calls] = NULL;
            if (open_count < MOST_OPEN) open[open_count++] = calls;
            calls++;
        } else if (event->kind == EVENT_CALLER && event->word_count == 2) {
            memcpy(batch->callers[batch->caller_count++], words, sizeof *batch->callers);
        } else {
            batch->others[others++] = offset;
        }
    }
    size_t bytes = 0;
    for (size_t row = 0; row < calls; row++) {
        bytes += append_bytes(batch->blobs + bytes, batch->entered[row]);
        if (batch->left[row]) bytes += append_bytes(batch->blobs + bytes, batch->left[row]);
        batch->blob_ends[row + 1] = bytes;
    }
    batch->call_count = calls, batch->other_count = others, batch->end = at;
}
