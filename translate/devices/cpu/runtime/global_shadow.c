/* The shadow of global memory.
 *
 * IN_GRID, a page's segments last as long as the launch. IN_BLOCK, each block has its own, which stay in the
 * processor's cache. When the block ends, the bytes that it used are added to one bitmap of the whole launch.
 * If no two blocks meet there, each did what it would have done in any order, and no race is between two.
 *
 * Within a block, most accesses are to bytes that no other thread has stored to, or for a store, touched.
 * Those are only logged, as in shared_log.c, until one comes that is not like them.
 */
#include "checker.h"

#include <stdlib.h>
#include <string.h>

enum { SEGMENTS = PAGE / SEGMENT, LEAST_TABLE_BITS = 8, RECENT_ENTRIES = 32 };

MappingState *mapping_state(Checker *checker, const Mapping *mapping) {
    MappingState *state = &checker->mappings[mapping - checker->launch->mappings];
    if (state->found) return state;
    const Checks *checks = checker->checks;
    const Watch *watch = checks->watches;
    for (u32 count = checks->watch_count; count > 1; count -= count / 2)
        if (watch[count / 2].start <= mapping->start) watch += count / 2;
    if (checks->watch_count && watch->start == mapping->start) state->watch = *watch;
    state->watch.watched = state->watch.watched && checks->races != NO_RACES;
    state->found = true;
    return state;
}

/* A pointer belongs to the allocation that it points into or just past. */
bool has_strayed(Checker *checker, const Mapping *mapping, Intent intent) {
    if (intent.space != GLOBAL || intent.origin - mapping->start <= mapping->size) return false;
    const Mapping *own = find_mapping(checker->launch, intent.origin);
    return own &&
           !(mapping_state(checker, own)->watch.joined && mapping_state(checker, mapping)->watch.joined);
}

bool watch_access(Checker *checker, const Mapping *mapping, u32 flags) {
    MappingState *state = mapping_state(checker, mapping);
    if (flags & WRITES) return state->written = state->watch.watched = checker->checks->races != NO_RACES;
    state->read_unwatched |= !state->watch.watched;
    return state->watch.watched;
}

INLINE Segment **bucket_of(const BlockShadow *shadow, u64 number) {
    return &shadow->table[number * 0x9E3779B97F4A7C15u >> (64 - shadow->table_bits)];
}

static bool grow_table(Checker *checker, BlockShadow *shadow) {
    u32 bits = shadow->table ? shadow->table_bits + 2 : LEAST_TABLE_BITS;
    Segment **table =
        afford(checker, sizeof(Segment *) << bits) ? calloc(1ull << bits, sizeof(Segment *)) : NULL;
    if (!table) return checker->checks->exhausted = true, false;
    free(shadow->table);
    shadow->table = table, shadow->table_bits = bits;
    Segment *segment = shadow->first;
    for (u32 n = 0; n < shadow->count; n++, segment = segment->next) {
        Segment **bucket = bucket_of(shadow, segment->number);
        segment->same_hash = *bucket, *bucket = segment;
    }
    return true;
}

INLINE Segment *block_segment(BlockState *block, u64 number) {
    BlockShadow *shadow = &block->global;
    if (2ull * shadow->count + 1 >= 1ull << shadow->table_bits && !grow_table(block->checker, shadow))
        return NULL;
    Segment **bucket = bucket_of(shadow, number);
    for (Segment *segment = *bucket; segment; segment = segment->same_hash)
        if (segment->number == number) return segment;
    Segment **link = shadow->count ? &shadow->last->next : &shadow->first;
    if (!*link && !(*link = take_zeros(block->checker, &block->checker->arena, sizeof(Segment)))) return NULL;
    Segment *segment = shadow->last = *link;
    *segment = (Segment){.cells = segment->cells, number, segment->next, *bucket};
    *bucket = segment;
    shadow->count++;
    return segment;
}

/* Null when the budget is spent. */
INLINE Segment *find_segment(BlockState *block, const Mapping *mapping, u64 offset) {
    Checker *checker = block->checker;
    if (global_owner(block)) return block_segment(block, mapping->first_page * SEGMENTS + offset / SEGMENT);
    void **page = &checker->checks->common->pages[mapping->first_page + offset / PAGE];
    u64 left = (mapping->size - offset / PAGE * PAGE + SEGMENT - 1) / SEGMENT;
    if (!*page)
        *page = take_zeros(checker, &checker->arena, (left < SEGMENTS ? left : SEGMENTS) * sizeof(Segment));
    return *page ? (Segment *)*page + offset % PAGE / SEGMENT : NULL;
}

Cell *global_cells(BlockState *block, const Mapping *mapping, u64 offset) {
    Segment *segment = find_segment(block, mapping, offset);
    if (segment && !segment->cells)
        segment->cells = take_zeros(block->checker, &block->checker->arena, SEGMENT / WORD * sizeof(Cell));
    return segment ? segment->cells : NULL;
}

/* What the bytes of an access have been used for before. */
typedef struct {
    u64 stored, loaded, loaded_otherwise; /* The last is by more than one plain load, or by a strong one. */
} Earlier;

/* An atomic whose scope is the block is as good as a plain store to the other blocks. */
INLINE u32 kind_of(u32 flags) { return flags & (flags & NARROW ? WRITES : WRITES | STRONG); }

/* Returns whether any of them is new to this kind of access. */
INLINE bool note_bytes(Segment *segment, u32 kind, u64 bytes, Earlier *earlier) {
    u64 *used = segment->bytes, before = used[kind];
    earlier->stored |= bytes & (used[WRITES] | used[STRONG | WRITES]);
    earlier->loaded |= bytes & (used[0] | used[STRONG]);
    earlier->loaded_otherwise |= bytes & (segment->loaded_again | used[STRONG]);
    if (!kind) segment->loaded_again |= bytes & before;
    used[kind] = before | bytes;
    return bytes & ~before;
}

INLINE u64 bytes_at(u64 offset, u32 size) { return ~0ull >> (SEGMENT - size) << offset % SEGMENT; }

static Earlier note_lanes(const Touch *touch, const Lanes *lanes, u32 mask) {
    const u32 kind = kind_of(touch->flags), size = touch->size;
    const bool with_stretches = touch->checker->checks->with_stretches;
    Earlier earlier = {0};
    Segment *segment = NULL;
    u32 number = ~0u;
    for (u32 rest = mask, count = 1; rest; rest &= ~0ull << (__builtin_ctz(rest) + count)) {
        u32 lane = __builtin_ctz(rest), at = lanes->at[lane];
        if (at / SEGMENT != number &&
            !(segment = find_segment(touch->block, lanes->mapping, lanes->skipped + at)))
            break;
        number = at / SEGMENT;
        if (lanes->dense) count = (SEGMENT - at % SEGMENT) >> __builtin_ctz(size);
        if (count > LANES - lane) count = LANES - lane;
        if (note_bytes(segment, kind, bytes_at(at, count * size), &earlier) && with_stretches)
            add_to_stretches(touch->checker, (Stretch){touch->address + at, count * size, size,
                                                       touch->stamp.thread + lane, touch->stamp.site});
    }
    return earlier;
}

/* Whether each lane has lately loaded the very bytes that it now stores. */
static bool is_in_place(const Touch *touch, const Lanes *lanes, u32 mask) {
    const BlockShadow *shadow = &touch->block->global;
    for (u32 n = shadow->logged; n-- && shadow->logged - n <= RECENT_ENTRIES;) {
        const Logged *load = &shadow->log[n];
        if (load->first.thread == touch->stamp.thread && load->mapping == lanes->mapping &&
            load->skipped == lanes->skipped && load->mask == mask && load->size == touch->size &&
            !memcmp(load->at, lanes->at, sizeof load->at))
            return true;
    }
    return false;
}

static void empty_log(BlockState *block) {
    stamp_logged(block, block->global.log, block->global.logged);
    block->global.logged = 0;
}

bool log_global(const Touch *touch, const Lanes *lanes, u32 mask) {
    if (!touch->owner && !touch->checker->checks->with_stretches) return false;
    Earlier earlier = note_lanes(touch, lanes, mask);
    if (!touch->owner) return false;
    bool is_apart =
        !earlier.stored &&
        (!(touch->flags & WRITES) || !earlier.loaded ||
         (touch->flags == WRITES && !earlier.loaded_otherwise && is_in_place(touch, lanes, mask)));
    BlockShadow *shadow = &touch->block->global;
    if (!is_apart || shadow->logged == LOG_ENTRIES) empty_log(touch->block);
    if (!is_apart || touch->flags & ~WRITES) return false;
    shadow->log[shadow->logged++] = logged_of(touch->stamp, mask, touch->size, lanes);
    return true;
}

void note_global(const Touch *touch, const Mapping *mapping, u64 offset, u32 size) {
    Segment *segment = find_segment(touch->block, mapping, offset);
    Earlier earlier = {0};
    if (segment && note_bytes(segment, kind_of(touch->flags), bytes_at(offset, size), &earlier) &&
        touch->checker->checks->with_stretches)
        add_to_stretches(touch->checker, (Stretch){mapping->start + offset, size, size, touch->stamp.thread,
                                                   touch->stamp.site});
    if (earlier.stored || (touch->flags & WRITES && earlier.loaded)) empty_log(touch->block);
}

/* Blocks against each other */

static void add_bytes(Checks *checks, const u64 own[4], u64 all[4]) {
    u64 own_strong = own[STRONG] | own[STRONG | WRITES], all_strong = all[STRONG] | all[STRONG | WRITES];
    if (own[WRITES] & (all[0] | all[WRITES] | all_strong) || all[WRITES] & (own[0] | own_strong) ||
        own[0] & all[STRONG | WRITES] || all[0] & own[STRONG | WRITES])
        checks->entangled = true;
    if (!checks->exchanged && (own[STRONG | WRITES] & all_strong || all[STRONG | WRITES] & own_strong))
        checks->exchanged = true;
    for (u32 kind = 0; kind < 4; kind++) all[kind] |= own[kind];
}

void end_block_shadow(BlockState *block) {
    Checker *checker = block->checker;
    Checks *checks = checker->checks;
    BlockShadow *shadow = &block->global;
    Segment *segment = shadow->first;
    shadow->logged = 0;
    while (shadow->count) {
        u64 page = segment->number / SEGMENTS;
        pthread_mutex_t *lock = &checks->common->page_locks[page % PAGE_LOCKS];
        pthread_mutex_lock(lock);
        u64(*all)[4] = checks->common->pages[page];
        if (!all)
            all = checks->common->pages[page] = take_zeros(checker, &checker->arena, SEGMENTS * sizeof *all);
        for (; shadow->count && segment->number / SEGMENTS == page;
             shadow->count--, segment = segment->next) {
            if (all) add_bytes(checks, segment->bytes, all[segment->number % SEGMENTS]);
            *bucket_of(shadow, segment->number) = NULL;
        }
        pthread_mutex_unlock(lock);
    }
    close_stretches(checker);
    if (checks->entangled) checker->worker->run->stop_from = 0;
}
