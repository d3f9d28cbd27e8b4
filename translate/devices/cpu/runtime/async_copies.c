/* Asynchronous copies. Their bytes move at once, but until something has waited for a copy its stamps, on the
 * source and on the destination, are IN_FLIGHT. So they race with every access, its own thread's too. */
#include "checker.h"

#include <stdlib.h>

enum Event { COMMIT, WAIT_GROUP, WAIT_ALL, TRACK };

void begin_copy(Touch *touch, Cell *cells, u32 offset, u32 size, u64 parts) {
    WarpState *warp = touch->warp;
    if (warp->copy_count == warp->copy_room) {
        u32 room = 2 * warp->copy_room + 64;
        u64 bytes = room * sizeof(Copy);
        Copy *grown = afford(touch->checker, bytes / 2) ? realloc(warp->copies, bytes) : NULL;
        if (!grown) return (void)(touch->checker->checks->exhausted = true);
        warp->copies = grown, warp->copy_room = room;
    }
    u32 first = offset / WORD, end = (offset + size + WORD - 1) / WORD, flags = touch->flags;
    warp->copies[warp->copy_count++] =
        (Copy){cells + first, end - first,         flags,
               touch->lane,   touch->checker->now, warp->groups[!!(flags & BULK)][touch->lane],
               parts};
    touch->stamp.time = IN_FLIGHT;
}

static void land(Cell *cell, const Copy *copy, u32 thread) {
    if (cell->split) return land(cell->halves, copy, thread), land(cell->halves + 1, copy, thread);
    Stamp *stamps = copy->flags & WRITES ? &cell->store : cell->loads;
    for (Stamp *stamp = stamps; stamp < stamps + (copy->flags & WRITES ? 1 : 2); stamp++)
        if (stamp->time == IN_FLIGHT && stamp->thread == thread) stamp->time = copy->time;
}

static void land_copy(const Copy *copy, u32 thread) {
    for (u32 n = 0; n < copy->cell_count; n++) land(copy->cells + n, copy, thread);
}

/* Lands and forgets each `copy` of the warp for which the condition holds. */
#define LAND_IF(block, warp, condition)                                                                      \
    do {                                                                                                     \
        u32 kept = 0, first = (block)->first + ((warp) - (block)->warps) * LANES;                            \
        for (Copy *copy = (warp)->copies; copy < (warp)->copies + (warp)->copy_count; copy++) {              \
            if (condition) land_copy(copy, first + copy->lane);                                              \
            else (warp)->copies[kept++] = *copy;                                                             \
        }                                                                                                    \
        (warp)->copy_count = kept;                                                                           \
    } while (0)

void mark_copies_complete(BlockState *block, u32 mbarrier) {
    for (WarpState *warp = block->warps; warp < block->warps + block->threads / LANES; warp++)
        for (u32 n = 0; n < warp->copy_count; n++)
            block->has_complete_copies |= warp->copies[n].complete |=
                warp->copies[n].mbarrier == mbarrier + 1;
}

/* They keep the time at which they began, which the mbarrier has released to all that wait on it. */
void land_complete_copies(BlockState *block, u32 mbarrier) {
    if (!block->has_complete_copies) return;
    block->has_complete_copies = false;
    for (WarpState *warp = block->warps; warp < block->warps + block->threads / LANES; warp++) {
        LAND_IF(block, warp, copy->complete && copy->mbarrier == mbarrier + 1);
        for (u32 n = 0; n < warp->copy_count; n++) block->has_complete_copies |= warp->copies[n].complete;
    }
}

/* An mbarrier's address is in the scratch. A copy that another block's mbarrier tracks lands at once. */
static void track(Warp *warp, u32 mask, u32 kind) {
    BlockState *block = warp->block->checked;
    WarpState *state = state_of(warp);
    const u32 *mbarriers = warp->scratch->narrow;
    for (Copy *copy = state->copies; copy < state->copies + state->copy_count; copy++)
        if (mask >> copy->lane & 1 && !copy->mbarrier && (copy->flags & (BULK | GROUPED)) == kind)
            copy->mbarrier = mbarriers[copy->lane] + 1;
    LAND_IF(block, state, copy->mbarrier > warp->shared_size);
    EACH_LANE(lane, mask) {
        if (mbarriers[lane] >= warp->shared_size) continue;
        before_shared_stamps(block, mbarriers[lane], mbarriers[lane], 0);
        Signal *signal = shared_signal(block, mbarriers[lane]);
        if (signal) release_to_mbarrier(warp, lane, signal);
    }
}

/* `kind` is the BULK and GROUPED of the copies that it is about. */
EXPORT void warp_check_copies(Warp *warp, u32 line, u32 mask, u32 event, u32 kind, u32 left_pending) {
    WarpState *state = state_of(warp);
    u32 *groups = state->groups[!!kind];
    if (event == COMMIT) {
        EACH_LANE(lane, mask) groups[lane]++;
    } else if (event == TRACK) {
        track(warp, mask, kind);
    } else {
        /* A barrier between the copy and this wait has not made it visible to other threads. */
        u32 now = checker_of(warp)->now;
        LAND_IF(warp->block->checked, state,
                mask >> copy->lane & 1 && (copy->flags & (BULK | GROUPED)) == kind &&
                    (event == WAIT_ALL || groups[copy->lane] - copy->group > left_pending) &&
                    (copy->time = copy->mbarrier ? copy->time : now));
    }
}
