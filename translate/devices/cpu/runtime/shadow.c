/* The earlier accesses to each location, and the test of a new one against them.
 *
 * A cell keeps the last weak store, two loads and two strong writes. Of more loads it keeps those that are
 * likeliest to race with a later store, so a race may be missed, but none is made up.
 */
#include "checker.h"

#include <stdlib.h>

enum { WORD = 4, PAGE = 1 << PAGE_BITS };

INLINE bool lane_is_after(const LaneOrder *order, u32 lane, Stamp old) {
    return old.time < order->all || (order->partial && old.time < order->pairs[lane][old.thread % LANES]);
}

/* By program order, a barrier or a warp's sync. */
INLINE bool is_plainly_after(const Touch *touch, Stamp old) {
    if (old.thread - touch->block->first >= touch->block->threads) return !old.time;
    if (old.time < touch->block->synced || !old.time) return true;
    if ((old.thread ^ touch->stamp.thread) >= LANES || old.time == IN_FLIGHT) return false;
    const WarpState *warp = touch->warp;
    return old.thread == touch->stamp.thread ||
           lane_is_after(old.site & WRITES ? &warp->synced : &warp->met, touch->lane, old);
}

static void test_unordered(Touch *touch, Stamp old) {
    u32 flags = touch->flags, both = flags & old.site, either = flags | old.site;
    bool in_scope = !(either & NARROW) || old.thread - touch->block->first < touch->block->threads;
    if (both & STRONG && in_scope && !(both & UNPOLLED && touch->space == SHARED)) return;
    if (either & SWAPS && !(both & (WRITES | STRONG))) return;
    if (both & WRITES && !(either & ATOMIC) && touch->same_value) return;
    if (touch->checker->checks->exhausted) return;
    if (is_known(touch->checker, touch->warp->clocks[touch->lane][KNOWN], old)) return;
    add_report(touch->checker, (Report){touch->address, .problem = RACE, .space = touch->space,
                                        .size = touch->size, .here = touch->stamp, .there = old});
}

INLINE void test(Touch *touch, Stamp old) {
    if (!is_plainly_after(touch, old)) test_unordered(touch, old);
}

INLINE void keep(const Touch *touch, Stamp two[2]) {
    if (is_plainly_after(touch, two[0])) two[0] = touch->stamp;
    else if ((two[0].thread ^ touch->stamp.thread) >= LANES || (two[0].thread ^ two[1].thread) < LANES ||
             is_plainly_after(touch, two[1]))
        two[1] = touch->stamp;
}

/* A cell of shared memory is cleared when a new block first comes to it. */
INLINE void claim(Cell *cell, u32 owner) {
    if (cell->owner == owner) return;
    cell->owner = owner;
    cell->store = cell->loads[0] = cell->loads[1] = (Stamp){0};
    if (!cell->split && cell->signal) *cell->signal = (Signal){0};
}

static void touch_signal(Touch *touch, Cell *cell) {
    u32 flags = touch->flags;
    if (!cell->signal && !(cell->signal = take_zeros(touch->checker, sizeof(Signal)))) return;
    Signal *signal = cell->signal;
    test(touch, signal->updates[0]), test(touch, signal->updates[1]);
    if (flags & STRONG) pass_signal(touch, signal);
    if (flags & WRITES && flags & STRONG) keep(touch, signal->updates);
    else if (flags & WRITES) *signal = (Signal){0};
}

/* Returns whether anything had written it. */
INLINE bool touch_whole(Touch *touch, Cell *cell) {
    u32 flags = touch->flags;
    bool written = cell->store.time || (cell->signal && cell->signal->updates[0].time);
    test(touch, cell->store);
    if (cell->signal || (flags & WRITES && flags & STRONG)) touch_signal(touch, cell);
    if (!(flags & WRITES)) {
        keep(touch, cell->loads);
        return written;
    }
    test(touch, cell->loads[0]), test(touch, cell->loads[1]);
    if (!(flags & STRONG)) cell->store = touch->stamp;
    return written;
}

static bool split(Checker *checker, Cell *cell) {
    Cell *halves = take_zeros(checker, 2 * sizeof(Cell));
    Signal *second = cell->signal ? take_zeros(checker, sizeof(Signal)) : NULL;
    if (!halves || (cell->signal && !second)) return false;
    halves[0] = halves[1] = *cell;
    if (second) *second = *cell->signal, halves[1].signal = second;
    cell->split = true, cell->halves = halves;
    return true;
}

/* Of a cell `width` bytes wide. Returns a bit for each of the bytes that nothing had written. */
static u32 touch_part(Touch *touch, Cell *cell, u32 width, u32 offset, u32 size) {
    claim(cell, touch->owner);
    if (!cell->split && size == width) return touch_whole(touch, cell) ? 0 : (1u << size) - 1;
    if (!cell->split && !split(touch->checker, cell)) return 0;
    u32 half = width / 2,
        low = offset >= half         ? 0
              : offset + size > half ? half - offset
                                     : size,
        unwritten = 0;
    if (low) unwritten = touch_part(touch, cell->halves, half, offset, low);
    if (size > low)
        unwritten |= touch_part(touch, cell->halves + 1, half, offset + low - half, size - low) << low;
    return unwritten;
}

void touch_cells(Touch *touch, Cell *cells, u32 offset, u32 size) {
    touch->unwritten = 0;
    for (u32 done = 0, step; done < size; done += step) {
        Cell *cell = &cells[(offset + done) / WORD];
        u32 within = (offset + done) % WORD;
        step = size - done < WORD - within ? size - done : WORD - within;
        if (step == WORD && !cell->split) {
            claim(cell, touch->owner);
            if (!touch_whole(touch, cell)) touch->unwritten |= 15u << done;
        } else {
            touch->unwritten |= touch_part(touch, cell, WORD, within, step) << done;
        }
    }
}

/* Those of the page that `offset` is on. Null when the budget is spent. */
Cell *global_cells(Checker *checker, const Mapping *mapping, u64 offset) {
    Cell **page = &checker->pages[mapping->first_page + offset / PAGE];
    u64 left = mapping->size - offset / PAGE * PAGE;
    if (!*page) *page = take_zeros(checker, ((left < PAGE ? left : PAGE) + WORD - 1) / WORD * sizeof(Cell));
    return *page;
}

Signal *shared_signal(Checker *checker, BlockState *block, u32 offset) {
    Cell *cell = &block->shared[offset / WORD];
    for (claim(cell, block->serial); cell->split; claim(cell, block->serial)) cell = cell->halves;
    return cell->signal ? cell->signal : (cell->signal = take_zeros(checker, sizeof(Signal)));
}

static void land(Cell *cell, u32 thread, u32 time) {
    if (cell->split) land(cell->halves, thread, time), land(cell->halves + 1, thread, time);
    else if (cell->store.time == IN_FLIGHT && cell->store.thread == thread) cell->store.time = time;
}

void land_copy(BlockState *block, const Copy *copy, u32 thread) {
    for (u32 at = copy->offset; at < copy->offset + copy->size; at += WORD)
        land(&block->shared[at / WORD], thread, copy->time);
}

/* What the launch touched */

typedef struct {
    Checker *checker;
    Stretch open[3]; /* Of stores, loads and strong writes. */
    u64 room;
} Collector;

static void close_stretch(Collector *collector, Stretch *stretch) {
    Checks *checks = collector->checker->checks;
    if (!stretch->size) return;
    if (checks->stretch_count == collector->room) {
        u64 room = 2 * collector->room + 64, bytes = room * sizeof(Stretch);
        Stretch *grown = afford(collector->checker, bytes / 2) ? realloc(checks->stretches, bytes) : NULL;
        if (!grown) return (void)(checks->exhausted = true);
        checks->stretches = grown, collector->room = room;
    }
    checks->stretches[checks->stretch_count++] = *stretch;
    stretch->size = 0;
}

static void extend(Collector *collector, Stretch *stretch, u64 address, u32 size, Stamp stamp) {
    if (!stamp.time) return;
    if (stretch->size && stretch->address + stretch->size == address && stretch->site == stamp.site) {
        if (!stretch->stride && stamp.thread == stretch->thread + 1) stretch->stride = stretch->size;
        if (stamp.thread == stretch->thread + (stretch->stride ? stretch->size / stretch->stride : 0)) {
            stretch->size += size;
            return;
        }
    }
    close_stretch(collector, stretch);
    *stretch = (Stretch){address, size, 0, stamp.thread, stamp.site};
}

static void collect(Collector *collector, const Cell *cell, u64 address, u32 width) {
    if (cell->split) {
        for (u32 n = 0; n < 2; n++) collect(collector, cell->halves + n, address + n * width / 2, width / 2);
        return;
    }
    extend(collector, &collector->open[0], address, width, cell->store);
    extend(collector, &collector->open[1], address, width, cell->loads[0]);
    if (cell->signal) extend(collector, &collector->open[2], address, width, cell->signal->updates[0]);
}

void collect_stretches(Checker *checker) {
    Collector collector = {checker};
    for (u64 n = 0; n < checker->launch->mapping_count; n++) {
        const Mapping *mapping = &checker->launch->mappings[n];
        for (u64 page = 0; checker->mappings[n].found && page < mapping->size; page += PAGE) {
            const Cell *cells = checker->pages[mapping->first_page + page / PAGE];
            for (u32 at = 0; cells && at < PAGE && page + at < mapping->size; at += WORD)
                collect(&collector, &cells[at / WORD], mapping->start + page + at, WORD);
        }
        for (u32 kind = 0; kind < 3; kind++) close_stretch(&collector, &collector.open[kind]);
    }
}
