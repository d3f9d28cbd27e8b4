/* The earlier accesses to each location, and the test of a new one against them.
 *
 * A cell keeps the last weak store, two loads and two strong writes. Of more loads it keeps those that are
 * likeliest to race with a later store, so a race may be missed, but none is made up.
 */
#include "checker.h"

/* What a thread comes after without any search. Loops keep one in registers. */
typedef struct {
    u32 first, threads, synced;
    Stamp stamp;
    const WarpState *warp;
} View;

INLINE View view_of(const Touch *touch) {
    return (View){touch->block->first, touch->block->threads, touch->block->synced, touch->stamp,
                  touch->warp};
}

INLINE bool lane_is_after(const LaneOrder *order, u32 lane, Stamp old) {
    return old.time < order->all || (order->partial && old.time < order->pairs[lane][old.thread % LANES]);
}

/* By program order, a barrier or a warp's sync. */
INLINE bool is_plainly_after(View view, Stamp old) {
    if (!old.time) return true;
    if (old.thread - view.first >= view.threads) return false;
    if (old.time < view.synced) return true;
    if ((old.thread ^ view.stamp.thread) >= LANES || old.time == IN_FLIGHT) return false;
    return old.thread == view.stamp.thread ||
           lane_is_after(old.site & WRITES ? &view.warp->synced : &view.warp->met, view.stamp.thread % LANES,
                         old);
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
    bool both_atomic = touch->flags & old.site & ATOMIC && !((touch->flags | old.site) & NARROW);
    if (!both_atomic && !is_plainly_after(view_of(touch), old)) test_unordered(touch, old);
}

INLINE void keep(View view, Stamp two[2]) {
    if (is_plainly_after(view, two[0])) two[0] = view.stamp;
    else if ((two[0].thread ^ view.stamp.thread) >= LANES || (two[0].thread ^ two[1].thread) < LANES ||
             is_plainly_after(view, two[1]))
        two[1] = view.stamp;
}

INLINE u32 serial_of(const BlockState *owner) { return owner ? owner->serial : 0; }

/* A block's cell is cleared when a new block first comes to it. */
INLINE void claim(Cell *cell, u32 owner) {
    if (cell->owner != owner) *cell = (Cell){.owner = owner};
}

static void *take_for_cell(Touch *touch, u64 bytes) {
    return take_zeros(touch->checker, touch->owner ? &touch->owner->arena : &touch->checker->arena, bytes);
}

INLINE void touch_signal(Touch *touch, Cell *cell) {
    u32 flags = touch->flags;
    if (!cell->signal && !(cell->signal = take_for_cell(touch, sizeof(Signal)))) return;
    Signal *signal = cell->signal;
    test(touch, signal->updates[0]), test(touch, signal->updates[1]);
    if (flags & STRONG && (signal->wide || signal->narrow || flags & RELEASES || touch->warp->has_clocks))
        pass_signal(touch, signal);
    if (flags & WRITES && flags & STRONG) keep(view_of(touch), signal->updates);
    else if (flags & WRITES) *signal = (Signal){0};
}

static void touch_whole(Touch *touch, Cell *cell) {
    u32 flags = touch->flags;
    test(touch, cell->store);
    if (cell->signal || (flags & WRITES && flags & STRONG)) touch_signal(touch, cell);
    if (!(flags & WRITES)) return keep(view_of(touch), cell->loads);
    test(touch, cell->loads[0]), test(touch, cell->loads[1]);
    if (!(flags & STRONG)) cell->store = touch->stamp;
}

static bool split(Touch *touch, Cell *cell) {
    Cell *halves = take_for_cell(touch, 2 * sizeof(Cell));
    Signal *second = cell->signal ? take_for_cell(touch, sizeof(Signal)) : NULL;
    if (!halves || (cell->signal && !second)) return false;
    halves[0] = halves[1] = *cell;
    if (second) *second = *cell->signal, halves[1].signal = second;
    cell->split = true, cell->halves = halves;
    return true;
}

/* Of a cell `width` bytes wide. */
static void touch_part(Touch *touch, Cell *cell, u32 width, u32 offset, u32 size) {
    if (!cell->split && size == width) return touch_whole(touch, cell);
    if (!cell->split && !split(touch, cell)) return;
    u32 half = width / 2, low = offset >= half ? 0 : offset + size > half ? half - offset : size;
    if (low) touch_part(touch, cell->halves, half, offset, low);
    if (size > low) touch_part(touch, cell->halves + 1, half, offset + low - half, size - low);
}

void touch_cells(Touch *touch, Cell *cells, u32 offset, u32 size) {
    for (u32 done = 0, step; done < size; done += step) {
        Cell *cell = &cells[(offset + done) / WORD];
        u32 within = (offset + done) % WORD;
        step = size - done < WORD - within ? size - done : WORD - within;
        claim(cell, serial_of(touch->owner));
        touch_part(touch, cell, WORD, within, step);
    }
}

/* `touch_part` for a weak access that is plainly after the others. Returns false, for any other. */
INLINE bool touch_plainly(Touch *touch, View view, Cell *cell, u32 owner, u32 offset, u32 size, bool writes) {
    if (size == WORD && cell->owner != owner) {
        *cell = writes ? (Cell){.store = view.stamp, .owner = owner}
                       : (Cell){.loads = {view.stamp}, .owner = owner};
        return true;
    }
    claim(cell, owner);
    for (u32 half = WORD / 2; half >= size; half /= 2) {
        if (!cell->split && !split(touch, cell)) return false;
        cell = cell->halves + (offset / half & 1);
    }
    if (cell->signal || !is_plainly_after(view, cell->store)) return false;
    if (!writes) return keep(view, cell->loads), true;
    if (!is_plainly_after(view, cell->loads[0]) || !is_plainly_after(view, cell->loads[1])) return false;
    cell->store = view.stamp;
    return true;
}

INLINE u32 touch_each(Touch *touch, const Lanes *lanes, u32 mask, u32 size, bool global, bool writes) {
    View view = view_of(touch);
    const u32 first = view.stamp.thread, owner = serial_of(touch->owner), flags = touch->flags;
    const u32 step = size < WORD ? size : WORD;
    const u64 base = touch->address;
    Cell *cells = touch->block->shared;
    u32 number = ~0u;
    EACH_LANE(lane, mask) {
        u32 at = lanes->at[lane];
        if (global) {
            if (at / SEGMENT != number) {
                if (!(cells = global_cells(touch->block, lanes->mapping, lanes->skipped + at))) return 0;
                number = at / SEGMENT;
            }
            at %= SEGMENT;
        }
        view.stamp.thread = first + lane;
        u32 done = 0;
        while (done < size && !(flags & STRONG) &&
               touch_plainly(touch, view, &cells[(at + done) / WORD], owner, at, step, writes))
            done += step;
        if (done == size) continue;
        if (writes && !(flags & ATOMIC) && !touch->is_logged) return mask & ~0u << lane;
        touch->lane = lane, touch->stamp = view.stamp, touch->address = base + lanes->at[lane];
        touch_cells(touch, cells, at + done, size - done);
    }
    return 0;
}

/* Words get copies of the loop to themselves. */
INLINE u32 touch_each_by_size(Touch *touch, const Lanes *lanes, u32 mask, bool global, bool writes) {
    if (touch->size == WORD) return touch_each(touch, lanes, mask, WORD, global, writes);
    if (touch->size > WORD) return touch_each(touch, lanes, mask, touch->size, global, writes);
    return touch_each(touch, lanes, mask, touch->size & 3, global, writes);
}

u32 touch_lanes(Touch *touch, const Lanes *lanes, u32 mask) {
    if (touch->flags & WRITES)
        return touch->space == GLOBAL ? touch_each_by_size(touch, lanes, mask, true, true)
                                      : touch_each_by_size(touch, lanes, mask, false, true);
    return touch->space == GLOBAL ? touch_each_by_size(touch, lanes, mask, true, false)
                                  : touch_each_by_size(touch, lanes, mask, false, false);
}

void stamp_logged(BlockState *block, Logged *entries, u32 count) {
    for (Logged *entry = entries; entry < entries + count; entry++) {
        Touch touch = {block->checker,
                       block,
                       &block->warps[(entry->first.thread - block->first) / LANES],
                       entry->first,
                       .flags = entry->first.site & WRITES,
                       .space = entry->mapping ? GLOBAL : SHARED,
                       .size = entry->size,
                       .owner = block,
                       .is_logged = true};
        touch_lanes(&touch, &(Lanes){entry->at, .mapping = entry->mapping, .skipped = entry->skipped},
                    entry->mask);
    }
}

Signal *shared_signal(BlockState *block, u32 offset) {
    Cell *cell = &block->shared[offset / WORD];
    for (claim(cell, block->serial); cell->split;) cell = cell->halves;
    if (!cell->signal) cell->signal = take_zeros(block->checker, &block->arena, sizeof(Signal));
    return cell->signal;
}
