/* Loads of shared memory that need no look at the shadow.
 *
 * Between two barriers, most loads are of parts of shared memory that nothing stores to. Those cannot race
 * with an earlier access, so a warp's are only put in a log. They are stamped if a store to such a part does
 * come before the barrier, and are forgotten otherwise. A set of parts is a bit for each 64th of the memory.
 */
#include "checker.h"

#include <string.h>

INLINE u64 parts_of(const SharedLoads *loads, u32 first, u32 last) {
    return (2ull << (last >> loads->shift)) - (1ull << (first >> loads->shift));
}

void begin_shared_loads(SharedLoads *loads, const Launch *launch) {
    loads->shift = 0;
    while (launch->shared_bytes >> loads->shift >= 64) loads->shift++;
    loads->count = loads->loaded = loads->stored = 0;
    loads->unwritten = launch->shared_bytes;
    memset(loads->written, 0, launch->shared_bytes);
}

static void stamp_logged(Checker *checker, BlockState *block) {
    SharedLoads *loads = &block->loads;
    for (LoggedLoad *load = loads->log; load < loads->log + loads->count; load++) {
        Touch touch = {checker,
                       block,
                       &block->warps[(load->first.thread - block->first) / LANES],
                       load->first,
                       .space = SHARED,
                       .size = load->size,
                       .owner = block->serial};
        EACH_LANE(lane, load->mask) {
            touch.lane = lane, touch.stamp.thread = load->first.thread + lane, touch.address = load->at[lane];
            touch_cells(&touch, block->shared, load->at[lane], load->size);
        }
    }
    loads->count = loads->loaded = 0;
}

/* The addresses are in the scratch, and must lie from `start` to `end`. */
bool log_shared_load(Warp *warp, Stamp first, u32 mask, u32 size, u32 offset, u32 start, u32 end) {
    BlockState *block = warp->block->checked;
    SharedLoads *loads = &block->loads;
    if (loads->count == LOGGED_LOADS) stamp_logged(checker_of(warp), block);
    LoggedLoad *load = &loads->log[loads->count];
    const u32 *restrict addresses = warp->scratch->narrow;
    u32 *restrict places = load->at, stand_in = addresses[__builtin_ctz(mask)], low = ~0u, high = 0, bits = 0;
    for (u32 lane = 0; lane < LANES; lane++) {
        u32 at = places[lane] = (mask >> lane & 1 ? addresses[lane] : stand_in) + offset;
        low = at < low ? at : low, high = at > high ? at : high, bits |= at;
    }
    if (low < start || (u64)high + size > end || bits & (size - 1)) return false;
    u64 parts = parts_of(loads, low, high + size - 1);
    if (parts & loads->stored) return false;
    bool all_written = !loads->unwritten || !memchr(loads->written + low, 0, high + size - low);
    EACH_LANE(lane, all_written ? 0 : mask)
        for (u32 n = 0; n < size; n++)
            if (!loads->written[places[lane] + n]) return false;
    load->first = first, load->mask = mask, load->size = size;
    loads->count++, loads->loaded |= parts;
    return true;
}

void before_shared_write(Checker *checker, BlockState *block, u32 offset, u32 size) {
    SharedLoads *loads = &block->loads;
    u64 parts = parts_of(loads, offset, offset + size - 1);
    if (parts & loads->loaded) stamp_logged(checker, block);
    loads->stored |= parts;
    for (u32 n = offset; loads->unwritten && n < offset + size; n++)
        loads->unwritten -= !loads->written[n], loads->written[n] = 1;
}

/* At a barrier of the whole block, which copies in flight outlast. */
void forget_shared_loads(BlockState *block) {
    SharedLoads *loads = &block->loads;
    loads->count = loads->loaded = loads->stored = 0;
    for (WarpState *warp = block->warps; warp < block->warps + block->threads / LANES; warp++)
        for (Copy *copy = warp->copies; copy < warp->copies + warp->copy_count; copy++)
            loads->stored |= parts_of(loads, copy->offset, copy->offset + copy->size - 1);
}
