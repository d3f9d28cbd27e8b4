/* Checking a warp's lanes together, where all are aligned, inside one object, and load what has been written.
 * Anything else is left to checked_memory.c.
 */
#include "checker.h"

#include <string.h>

#define ONES 0x0101010101010101u

static bool locate(Warp *warp, u32 mask, How how, u64 offset, const Intent *intent, Lanes *lanes) {
    Checker *checker = checker_of(warp);
    u64 first = address_of(warp, how, __builtin_ctz(mask), offset), zero, start = 0, end;
    u32 size = how.element * how.count, space = lanes->space = space_of(how.space, first);
    if (intent->flags & (ASYNC | MBARRIER) && (space != GLOBAL || intent->flags & WRITES)) return false;
    if (space == GLOBAL) {
        const Mapping *mapping = lanes->mapping = find_mapping(checker->launch, first);
        if (!mapping || mapping->start & (size - 1) || has_strayed(checker, mapping, *intent)) return false;
        if (intent->flags & ASYNC && mapping_state(checker, mapping)->watch.watched) return false;
        lanes->skipped = first - mapping->start > 1 << 30 ? (first - mapping->start - (1 << 30)) & -PAGE : 0;
        zero = mapping->start + lanes->skipped, end = mapping->size - lanes->skipped;
    } else {
        if (space == PARAM && intent->flags & WRITES) return false;
        zero = how.space == GENERIC ? (u64)space << WINDOW_BITS : 0;
        end = space == SHARED  ? warp->shared_size
              : space == LOCAL ? checker->launch->local_bytes
                               : checker->launch->param_bytes;
        if (intent->space == space) start = intent->origin;
        if (intent->space == space && intent->extent && start + intent->extent < end)
            end = start + intent->extent;
    }
    u32 *restrict places = lanes->at, stand_in = first - zero, beyond = 0, low = ~0u, high = 0, bits = 0;
    if (how.space > GLOBAL) {
        const u32 *restrict addresses = warp->scratch->narrow;
        for (u32 lane = 0; lane < LANES; lane++) {
            u32 active = -(mask >> lane & 1);
            places[lane] = ((addresses[lane] + (u32)offset) & active) | (stand_in & ~active);
        }
    } else {
        const u64 *restrict addresses = warp->scratch->wide;
        for (u32 lane = 0; lane < LANES; lane++) {
            u64 whole = addresses[lane] + (offset - zero);
            u32 active = -(mask >> lane & 1);
            places[lane] = ((u32)whole & active) | (stand_in & ~active),
            beyond |= (u32)(whole >> 32) & active;
        }
    }
    u32 uneven = ~mask;
    for (u32 lane = 0; lane < LANES; lane++) uneven |= (places[lane] - lane * size) ^ stand_in;
    if (!uneven) low = bits = stand_in, high = stand_in + (LANES - 1) * size;
    else
        for (u32 lane = 0; lane < LANES; lane++) {
            u32 at = places[lane];
            low = at < low ? at : low, high = at > high ? at : high, bits |= at;
        }
    lanes->low = low, lanes->high = high, lanes->dense = !uneven, lanes->object = (Range){start, end};
    return !beyond && low <= high && low >= start && (u64)high + size <= end && !(bits & (size - 1));
}

/* Its low bit is set for each byte that is not allocated, or for a load, not written. */
INLINE u64 unfit(u64 marks, bool loads) {
    return marks / UNALLOCATED | (loads ? ~(marks | marks / WRITTEN_NOW) : 0);
}

INLINE bool are_fit(const u8 *bytes, const Lanes *lanes, u32 size, bool loads) {
    u32 step = lanes->dense || size > 8 ? 8 : size;
    u64 wrong = 0;
    if (lanes->dense)
        for (u64 done = 0; done < LANES * size; done += 8)
            wrong |= unfit(get(bytes + lanes->low + done, 8), loads);
    else
        for (u32 done = 0; done < size; done += step)
            for (u32 lane = 0; lane < LANES; lane++)
                wrong |= unfit(get(bytes + lanes->at[lane] + done, step), loads);
    return !(wrong & ONES >> (64 - 8 * step));
}

bool is_all_written(const u8 *bytes, const Lanes *lanes, u32 size) {
    return size == WORD ? are_fit(bytes, lanes, WORD, true) : are_fit(bytes, lanes, size, true);
}

static bool is_all_allocated(const u8 *bytes, const Lanes *lanes, u32 size) {
    return size == WORD ? are_fit(bytes, lanes, WORD, false) : are_fit(bytes, lanes, size, false);
}

INLINE u64 mark_run(u8 *bytes, u64 size, u32 step, u8 marks) {
    u64 old = 0;
    for (u64 done = 0; done < size; done += step)
        old |= get(bytes + done, step), put(bytes + done, step, get(bytes + done, step) | marks * ONES);
    return old;
}

u8 mark_bytes(u8 *bytes, const Lanes *lanes, u32 mask, u32 size, u8 marks) {
    const u32 *at = lanes->at;
    u64 old = 0;
    if (lanes->dense && mask == ~0u) old = mark_run(bytes + lanes->low, LANES * size, 8, marks);
    else if (size == WORD)
        EACH_LANE(lane, mask) old |= mark_run(bytes + at[lane], WORD, WORD, marks);
    else
        EACH_LANE(lane, mask) old |= mark_run(bytes + at[lane], size, size < 8 ? size : 8, marks);
    old |= old >> 32, old |= old >> 16;
    return old | old >> 8;
}

/* Returns false if a lane loads what it has not written. Usually all have one address. */
static bool touch_local(WarpState *warp, const Lanes *lanes, u32 mask, u32 size, u32 flags) {
    bool loads = !(flags & WRITES) || flags & ATOMIC;
    for (u32 rest = mask, these, missing = 0; rest; rest &= ~these) {
        these = lanes->low == lanes->high ? mask : rest & -rest;
        u32 *written = warp->local + lanes->at[__builtin_ctz(these)];
        for (u32 n = 0; n < size; n++) {
            if (loads) missing |= these & ~written[n];
            else written[n] |= these;
        }
        if (missing) return false;
    }
    if (lanes->high + size > warp->local_used) warp->local_used = lanes->high + size;
    return true;
}

static u32 stamp_together(Warp *warp, u32 line, u32 mask, u32 size, u32 flags, const Lanes *lanes) {
    BlockState *block = warp->block->checked;
    Touch touch = {block->checker, block, state_of(warp), stamp_of(warp, 0, line, flags), 0, flags,
                   lanes->space,   size,  block};
    if (lanes->space == GLOBAL) {
        if (!watch_access(block->checker, lanes->mapping, flags)) return 0;
        touch.owner = global_owner(block), touch.address = lanes->mapping->start + lanes->skipped;
        if (log_global(&touch, lanes, mask)) return 0;
    } else {
        if (block->checker->checks->races == NO_RACES) return 0;
        before_shared_stamps(block, lanes->low, lanes->high + size - 1, flags);
    }
    return touch_lanes(&touch, lanes, mask);
}

/* Of global or shared memory. Null if all have been written. */
INLINE u8 *bytes_of(Warp *warp, const Lanes *lanes) {
    if (lanes->space == SHARED) return warp->block->checked->written;
    u8 *bytes = mapping_state(checker_of(warp), lanes->mapping)->watch.bytes;
    return bytes ? bytes + lanes->skipped : NULL;
}

/* For a load or an atomic. Returns false if it has to go lane by lane. */
INLINE bool check_reading(Warp *warp, u32 line, u32 mask, u32 size, u32 flags, const Lanes *lanes) {
    if (lanes->space == PARAM) return true;
    if (lanes->space == LOCAL) return touch_local(state_of(warp), lanes, mask, size, flags);
    const u8 *bytes = bytes_of(warp, lanes);
    return (!bytes || is_all_written(bytes, lanes, size)) &&
           !stamp_together(warp, line, mask, size, flags, lanes);
}

INLINE void note_writing(Warp *warp, u32 line, u32 mask) {
    WarpState *state = state_of(warp);
    checker_of(warp)->writes++, state->stored |= mask;
    for (u32 lane = 0; lane < LANES; lane++)
        state->last_store[lane] = mask >> lane & 1 ? line : state->last_store[lane];
}

INLINE u8 *host_of(Warp *warp, const Lanes *lanes) {
    return lanes->space == SHARED ? warp->shared : lanes->mapping->host + lanes->skipped;
}

/* Most loads are from an allocation that is all written, and that the launch only reads. The site then gets
 * that allocation, and compiled code makes its later loads there by itself. */
bool load_together(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, const Intent *intent) {
    u32 at[LANES], size = how.element * how.count;
    Lanes lanes = {at};
    if (!locate(warp, mask, how, offset, intent, &lanes)) return false;
    bool is_logged = lanes.space == SHARED && !intent->flags &&
                     log_shared_load(warp, line, mask, size, how.space == SHARED ? site : NULL, &lanes);
    if (!is_logged && !check_reading(warp, line, mask, size, intent->flags, &lanes)) return false;
    Site region = {0};
    if (lanes.space == GLOBAL) {
        const Watch *watch = &mapping_state(checker_of(warp), lanes.mapping)->watch;
        region = (Site){lanes.mapping->start, lanes.mapping->size, lanes.mapping->host};
        if (!watch->watched && !watch->bytes) *site = region;
    }
    u32 *restrict values = (u32 *)warp->scratch->data;
    if (lanes.space > SHARED || size != WORD) {
        warp_load(warp, line, mask, how, &region, offset);
    } else if (lanes.dense) {
        memcpy(values, host_of(warp, &lanes) + lanes.low, LANES * WORD);
    } else {
        const u8 *host = host_of(warp, &lanes);
#pragma GCC unroll 8
        for (u32 lane = 0; lane < LANES; lane++) values[lane] = get(host + at[lane], WORD);
    }
    return true;
}

/* As in checked_memory.c, the highest lane's value stays. */
INLINE void store_lanes(Warp *warp, u32 mask, u32 element, u32 count, const Lanes *lanes) {
    u8 *host = host_of(warp, lanes), *values = cell(warp, element, 0, 0);
    const u32 *at = lanes->at;
    EACH_LANE(lane, mask)
        for (u32 row = 0; row < count; row++)
            put(host + at[lane] + row * element, element,
                get(values + (row * LANES + lane) * element, element));
}

static void mark_dirty(Worker *worker, const Lanes *lanes, u32 mask) {
    u8 *dirty = worker->dirty + lanes->mapping->first_page + lanes->skipped / PAGE;
    u8 *touched = &worker->run->touched[lanes->mapping - worker->launch->mappings];
    if (!*touched) *touched = 1;
    dirty[lanes->low / PAGE] = dirty[lanes->high / PAGE] = 1;
    EACH_LANE(lane, lanes->high - lanes->low > PAGE ? mask : 0) dirty[lanes->at[lane] / PAGE] = 1;
}

u32 store_together(Warp *warp, u32 line, u32 mask, How how, u64 offset, const Intent *intent) {
    u32 at[LANES], size = how.element * how.count, flags = intent->flags, rest = 0;
    Lanes lanes = {at};
    if (how.paired || !locate(warp, mask, how, offset, intent, &lanes)) return mask;
    if (lanes.space == LOCAL) {
        touch_local(state_of(warp), &lanes, mask, size, flags);
        warp_store(warp, line, mask, how, &(Site){0}, offset);
        return 0;
    }
    u8 *bytes = bytes_of(warp, &lanes);
    if (lanes.space == GLOBAL && bytes && !is_all_allocated(bytes, &lanes, size)) return mask;
    bool may_log = lanes.space == SHARED && flags == WRITES && checker_of(warp)->checks->races != NO_RACES;
    if (!may_log || !log_shared_store(warp, line, mask, size, &lanes)) {
        rest = stamp_together(warp, line, mask, size, flags, &lanes);
        if (bytes) mark_bytes(bytes, &lanes, mask, size, WRITTEN_NOW);
    }
    if (lanes.space == GLOBAL) mark_dirty(warp->block->worker, &lanes, mask);
    note_writing(warp, line, mask);
    if (size == WORD && lanes.dense && !rest)
        memcpy(host_of(warp, &lanes) + lanes.low, warp->scratch->data, LANES * WORD);
    else if (size == WORD) store_lanes(warp, mask & ~rest, WORD, 1, &lanes);
    else if (how.element == WORD) store_lanes(warp, mask & ~rest, WORD, how.count, &lanes);
    else store_lanes(warp, mask & ~rest, how.element, how.count, &lanes);
    return rest;
}

bool check_update_together(Warp *warp, u32 line, u32 mask, How how, u64 offset, const Intent *intent) {
    u32 at[LANES];
    Lanes lanes = {at};
    if (!locate(warp, mask, how, offset, intent, &lanes) ||
        !check_reading(warp, line, mask, how.element * how.count, intent->flags, &lanes))
        return false;
    if (lanes.space != LOCAL) note_writing(warp, line, mask);
    return true;
}
