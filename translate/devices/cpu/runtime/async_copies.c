/* Asynchronous copies into shared memory. Their bytes arrive at once, but until something has waited for a
 * copy its stamps are IN_FLIGHT, and so race with every access, its own thread's too. */
#include "checker.h"

#include <stdlib.h>

enum Event { COMMIT, WAIT_GROUP, WAIT_ALL, TRACK, TRACK_BULK };

void begin_copy(Touch *touch, u32 offset, bool bulk) {
    WarpState *warp = touch->warp;
    if (warp->copy_count == warp->copy_room) {
        u32 room = 2 * warp->copy_room + 64;
        u64 bytes = room * sizeof(Copy);
        Copy *grown = afford(touch->checker, bytes / 2) ? realloc(warp->copies, bytes) : NULL;
        if (!grown) return (void)(touch->checker->checks->exhausted = true);
        warp->copies = grown, warp->copy_room = room;
    }
    warp->copies[warp->copy_count++] =
        (Copy){offset, touch->size, touch->lane, touch->stamp.time, warp->groups[touch->lane], bulk};
    touch->stamp.time = IN_FLIGHT;
}

/* Lands and forgets each `copy` of the warp for which the condition holds. */
#define LAND_IF(block, warp, condition)                                                                      \
    do {                                                                                                     \
        u32 kept = 0, first = (block)->first + ((warp) - (block)->warps) * LANES;                            \
        for (Copy *copy = (warp)->copies; copy < (warp)->copies + (warp)->copy_count; copy++) {              \
            if (condition) land_copy(block, copy, first + copy->lane);                                       \
            else (warp)->copies[kept++] = *copy;                                                             \
        }                                                                                                    \
        (warp)->copy_count = kept;                                                                           \
    } while (0)

void mark_copies_complete(BlockState *block, u32 mbarrier) {
    for (WarpState *warp = block->warps; warp < block->warps + block->threads / LANES; warp++)
        for (u32 n = 0; n < warp->copy_count; n++)
            warp->copies[n].complete |= warp->copies[n].mbarrier == mbarrier + 1;
}

/* They keep the time at which they began, which the mbarrier has released to all that wait on it. */
void land_complete_copies(BlockState *block, u32 mbarrier) {
    for (WarpState *warp = block->warps; warp < block->warps + block->threads / LANES; warp++)
        LAND_IF(block, warp, copy->complete && copy->mbarrier == mbarrier + 1);
}

/* An mbarrier's address is in the scratch. A copy that another block's mbarrier tracks lands at once. */
static void track(Warp *warp, u32 mask, bool bulk) {
    BlockState *block = warp->block->checked;
    WarpState *state = state_of(warp);
    const u32 *mbarriers = warp->scratch->narrow;
    for (Copy *copy = state->copies; copy < state->copies + state->copy_count; copy++)
        if (mask >> copy->lane & 1 && !copy->mbarrier && copy->bulk == bulk)
            copy->mbarrier = mbarriers[copy->lane] + 1;
    LAND_IF(block, state, copy->mbarrier > warp->shared_size);
    EACH_LANE(lane, mask) {
        Signal *signal = mbarriers[lane] < warp->shared_size
                             ? shared_signal(checker_of(warp), block, mbarriers[lane])
                             : NULL;
        if (signal) release_to_mbarrier(warp, lane, signal);
    }
}

EXPORT void warp_check_copies(Warp *warp, u32 line, u32 mask, u32 event, u32 left_pending) {
    WarpState *state = state_of(warp);
    if (event == COMMIT) {
        EACH_LANE(lane, mask) state->groups[lane]++;
    } else if (event == TRACK || event == TRACK_BULK) {
        track(warp, mask, event == TRACK_BULK);
    } else {
        /* A barrier between the copy and this wait has not made it visible to other threads. */
        u32 now = checker_of(warp)->now;
        LAND_IF(warp->block->checked, state,
                mask >> copy->lane & 1 && !copy->bulk &&
                    (event == WAIT_ALL || state->groups[copy->lane] - copy->group > left_pending) &&
                    (copy->time = copy->mbarrier ? copy->time : now));
    }
}
