/* The accesses that compiled code does not do itself: any addresses at all, each one checked.
 *
 * Nearly always a warp's lanes fall in one mapping, and are checked together. Otherwise each lane goes by
 * itself, lowest first, and may cross from one mapping into the next.
 */
#include "runtime.h"

#include <string.h>

enum { MAX_ACCESS = 64, REACH = INT32_MAX - MAX_ACCESS };

const Mapping *find_mapping(const Launch *launch, u64 address) {
    const Mapping *mapping = launch->mappings;
    for (u64 count = launch->mapping_count; count > 1; count -= count / 2)
        if (mapping[count / 2].start <= address) mapping += count / 2;
    return launch->mapping_count && address - mapping->start < mapping->size ? mapping : NULL;
}

/* The stretch of memory that `address` should be in. Its size is 0 if there is none. */
static Site find_region(Warp *warp, u32 space, u64 address, bool writing) {
    Worker *worker = warp->block->worker;
    Launch *launch = worker->launch;
    u64 start = space == GENERIC ? address >> WINDOW_BITS << WINDOW_BITS : 0;
    switch (space_of(space, address)) {
    case SHARED: {
        u32 other = (u32)address >> RANK_SHIFT;
        u8 *host = other ? shared_of(warp, other - 1) : warp->shared;
        return (Site){start + (other << RANK_SHIFT), host ? warp->shared_size : 0, host, worker->ignored};
    }
    case LOCAL: return (Site){start, launch->local_bytes, warp->local, worker->ignored};
    case PARAM: return (Site){start, writing ? 0 : launch->param_bytes, (u8 *)warp->params, worker->ignored};
    }
    const Mapping *mapping = find_mapping(launch, address);
    if (!mapping) return (Site){0};
    u8 *touched = &worker->run->touched[mapping - launch->mappings];
    if (writing && !*touched) *touched = 1;
    return (Site){mapping->start, mapping->size, mapping->host, worker->dirty + mapping->first_page};
}

/* Copies to or from `buffer`, and returns how many bytes there were before a gap. */
static u64 transfer(Warp *warp, u32 space, u32 lane, u64 address, u8 *buffer, u64 size, bool writing) {
    u64 done = 0;
    while (done < size) {
        Site region = find_region(warp, space, address + done, writing);
        u64 at = address + done - region.start;
        if (at >= region.size) break;
        bool local = space_of(space, address + done) == LOCAL;
        u64 step = local ? 1 : region.size - at < size - done ? region.size - at : size - done;
        u8 *host = local ? local_byte(warp, at, lane) : region.host + at;
        memcpy(writing ? host : buffer + done, writing ? buffer + done : host, step);
        if (writing) region.dirty[at >> PAGE_BITS] = region.dirty[(at + step - 1) >> PAGE_BITS] = 1;
        done += step;
    }
    return done;
}

EXPORT u64 peek(Warp *warp, u32 lane, u64 address, u8 *buffer, u64 size) {
    return transfer(warp, GENERIC, lane, address, buffer, size, false);
}

bool forgive(Warp *warp) { return atomic_fetch_sub(&warp->block->worker->launch->forgiven, 1) > 0; }

/* Returns the lanes whose access is right. Another's is a fault, or if it is forgiven gives zeros. */
static u32 check_each(Warp *warp, u32 line, u32 mask, How how, u64 offset, bool writing) {
    u32 size = how.element * how.count;
    EACH_LANE(lane, mask) {
        u8 buffer[MAX_ACCESS];
        u64 address = address_of(warp, how, lane, offset);
        u32 space = space_of(how.space, address);
        bool inside = transfer(warp, how.space, lane, address, buffer, size, false) >= size - how.unread;
        if (inside && !(address & (size - 1)) && !(writing && space == PARAM)) continue;
        if (forgive(warp)) {
            for (u32 row = 0; row < how.count; row++) put(cell(warp, how.element, row, lane), how.element, 0);
            mask &= ~(1u << lane);
            continue;
        }
        if (space > GLOBAL) address &= (1ull << WINDOW_BITS) - 1;
        u32 kind = inside && address & (size - 1) ? MISALIGNED : OUT_OF_BOUNDS;
        fail(warp, line, lane, (Fault){address, kind, .space = space, .size = size, .writing = writing});
    }
    return mask;
}

/* Of lanes that write to one place, the first in the launch's order of lanes wins. */
static void move_each(Warp *warp, u32 line, u32 mask, How how, u64 offset, bool writing) {
    mask = check_each(warp, line, mask, how, offset, writing);
    for (u32 n = LANES; n--;) {
        u32 lane = warp->block->worker->launch->lane_order[n];
        for (u32 row = 0; mask >> lane & 1 && row < how.count; row++) {
            u64 address = address_of(warp, how, lane, offset) + row * how.element;
            transfer(warp, how.space, lane, address, cell(warp, how.element, row, lane), how.element,
                     writing);
        }
    }
}

INLINE bool locate(Warp *warp, u32 mask, How how, Site *site, u64 offset, bool writing, Places *places) {
    u64 first = address_of(warp, how, __builtin_ctz(mask), offset), size = how.element * how.count;
    Site region = *site;
    places->local = space_of(how.space, first) == LOCAL;
    if (how.space == SHARED) {
        region = (Site){0, warp->shared_size, warp->shared, NULL};
    } else if (how.space > GLOBAL || first - region.start >= region.size) {
        region = find_region(warp, how.space, first, writing);
        bool lent = space_of(how.space, first) == SHARED && region.host != warp->shared;
        if (how.space <= GLOBAL && !places->local && !lent) *site = region;
    }
    if (first - region.start >= region.size || region.size < size) return false;
    u64 skipped =
        first - region.start > 1 << 30 ? (first - region.start - (1 << 30)) >> PAGE_BITS << PAGE_BITS : 0;
    u64 start = region.start + skipped, room = region.size - skipped - size;
    u32 last = room < REACH ? room : REACH, stand_in = first - start, wrong = 0, low = start;
    places->host = region.host + skipped;
    places->dirty = how.space > GLOBAL ? NULL : region.dirty + (skipped >> PAGE_BITS);
    if (how.space > GLOBAL) {
        for (u32 lane = 0; lane < LANES; lane++) {
            u32 at = warp->scratch->narrow[lane] + (u32)offset;
            at = places->at[lane] = mask >> lane & 1 ? at : stand_in;
            wrong |= (at > last) | (at & (u32)(size - 1));
        }
        return !wrong;
    }
    for (u32 lane = 0; lane < LANES; lane++) {
        u64 whole = warp->scratch->wide[lane] + (offset - start);
        u32 active = -(mask >> lane & 1),
            at = places->at[lane] = ((u32)whole & active) | (stand_in & ~active);
        wrong |= ((u32)(whole >> 32) & active) | (at > last) | ((at + low) & (u32)(size - 1));
    }
    return !wrong;
}

#include "vectors.h"

INLINE void move_local(Warp *warp, u32 mask, How how, const Places *places, bool writing) {
    u32 piece = how.element < 4 ? how.element : 4;
    for (u32 row = 0; row < how.count; row++) {
        for (u32 part = 0; part < how.element; part += piece) {
            EACH_LANE(lane, mask) {
                u8 *memory = local_byte(warp, places->at[lane] + row * how.element + part, lane);
                u8 *value = cell(warp, how.element, row, lane) + part;
                put(writing ? memory : value, piece, get(writing ? value : memory, piece));
            }
        }
    }
}

INLINE void load_rows(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) {
    if (load_vectors(warp, mask, element, count, places)) return;
    for (u32 row = 0; row < count; row++) {
        const u8 *restrict host = places->host + row * element;
        u8 *restrict values = cell(warp, element, row, 0);
        if (__builtin_popcount(mask) <= LANES / 4) {
            EACH_LANE(lane, mask)
                put(values + lane * element, element, get(host + places->at[lane], element));
            continue;
        }
#pragma GCC unroll 8
        for (u32 lane = 0; lane < LANES; lane++)
            put(values + lane * element, element, get(host + places->at[lane], element));
    }
}

INLINE void store_lane(u8 *host, const u8 *values, u32 element, u32 count, u32 lane) {
    for (u32 row = 0; row < count; row++)
        put(host + row * element, element, get(values + (row * LANES + lane) * element, element));
}

INLINE void mark_written(const Places *places, u32 mask, u32 size) {
    u8 *dirty = places->dirty;
    EACH_LANE(lane, mask)
        dirty[places->at[lane] >> PAGE_BITS] = dirty[(places->at[lane] + size - 1) >> PAGE_BITS] = 1;
}

INLINE void store_rows(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) {
    const Launch *launch = warp->block->worker->launch;
    u8 *host = places->host, *values = cell(warp, element, 0, 0);
    if (launch->stride) {
        for (u32 n = LANES, lane; n--;)
            if (lane = launch->lane_order[n], mask >> lane & 1)
                store_lane(host + places->at[lane], values, element, count, lane);
    } else if (store_vectors(warp, mask, element, count, places)) {
        return;
    } else {
        for (u32 rest = mask, lane; rest; rest ^= 1u << lane) {
            lane = 31 - __builtin_clz(rest);
            store_lane(host + places->at[lane], values, element, count, lane);
        }
    }
    if (places->dirty) mark_written(places, mask, element * count);
}

/* Processors with AVX promise that an aligned move of 16 bytes is atomic. */
static void move_pairs(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, bool writing) {
    Places places;
    bool together = locate(warp, mask, how, site, offset, writing, &places);
    if (!together) mask = check_each(warp, line, mask, how, offset, writing);
    for (u32 n = LANES; n--;) {
        u32 lane = warp->block->worker->launch->lane_order[n];
        if (!(mask >> lane & 1)) continue;
        if (!(together || locate(warp, 1u << lane, how, site, offset, writing, &places)) || places.local) {
            move_each(warp, line, 1u << lane, how, offset, writing);
            continue;
        }
        for (u32 row = 0, at = places.at[lane]; row < how.count; row += 2, at += sizeof(Pair)) {
            u8 *low = cell(warp, 8, row, lane), *high = cell(warp, 8, row + 1, lane), *dirty = places.dirty;
            volatile Pair *memory = (Pair *)(places.host + at);
            if (writing) {
                *memory = (Pair){get(low, 8), get(high, 8)};
                if (dirty) dirty[at >> PAGE_BITS] = dirty[(at + sizeof(Pair) - 1) >> PAGE_BITS] = 1;
            } else {
                Pair both = *memory;
                put(low, 8, both[0]), put(high, 8, both[1]);
            }
        }
    }
}

/* Each common size gets a copy of its own. */
#define BY_SIZE(function, warp, mask, how, places)                                                           \
    if (how.element == 4 && how.count == 1) function(warp, mask, 4, 1, places);                              \
    else if (how.element == 4) function(warp, mask, 4, how.count, places);                                   \
    else if (how.element == 8) function(warp, mask, 8, how.count, places);                                   \
    else if (how.element == 2) function(warp, mask, 2, 1, places);                                           \
    else function(warp, mask, 1, 1, places)

/* An access while stores are deferred. Returns false if it is still to be made. */
static bool move_deferring(Warp *warp, u32 mask, How how, Site *site, u64 offset, bool writing) {
    Places places;
    Site region = *site;
    if (!locate(warp, mask, how, &region, offset, writing, &places) || how.paired) {
        stop_deferring(warp->block->worker);
        return false;
    }
    u32 lane = __builtin_ctz(mask), size = how.element * how.count, low = ~0u, high = 0;
    u64 first = address_of(warp, how, lane, offset), origin = first - places.at[lane];
    if (space_of(how.space, first) != GLOBAL) return false;
    for (u32 n = 0; n < LANES; n++) {
        low = places.at[n] < low ? places.at[n] : low;
        high = places.at[n] > high ? places.at[n] : high;
    }
    Range range = {origin + low, origin + high + size};
    if (writing) {
        mark_written(&places, mask, size);
        return defer_store(warp, site, range, mask, how, &places);
    }
    if (!note_load(warp, site, range)) *site = region;
    BY_SIZE(load_rows, warp, mask, how, &places);
    return true;
}

INLINE bool is_deferring(Warp *warp, How how) {
    return how.space <= GLOBAL && warp->block->worker->deferral.mode != DIRECT;
}

INLINE void move(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, bool writing) {
    Places places;
    if (!mask || (is_deferring(warp, how) && move_deferring(warp, mask, how, site, offset, writing))) return;
    if (how.paired) move_pairs(warp, line, mask, how, site, offset, writing);
    else if (!locate(warp, mask, how, site, offset, writing, &places))
        move_each(warp, line, mask, how, offset, writing);
    else if (places.local) move_local(warp, mask, how, &places, writing);
    else if (writing) BY_SIZE(store_rows, warp, mask, how, &places);
    else BY_SIZE(load_rows, warp, mask, how, &places);
}

EXPORT void warp_load(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset) {
    move(warp, line, mask, how, site, offset, false);
}

EXPORT void warp_store(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset) {
    move(warp, line, mask, how, site, offset, true);
}

/* Atomics. The operands are in the scratch's first rows, and the old values replace them. */

INLINE u64 updated(u64 old, u64 operand, u64 second, enum Native native, Combine combine) {
    if (native == ADD) return old + operand;
    if (native == COMPARE) return old == operand ? second : old;
    return native == EXCHANGE ? operand : combine(old, operand);
}

INLINE bool swap(u8 *at, u32 size, u64 old, u64 new) {
    if (size == 2) return __sync_bool_compare_and_swap((u16 *)at, old, new);
    return size == 4 ? __sync_bool_compare_and_swap((u32 *)at, old, new)
                     : __sync_bool_compare_and_swap((u64 *)at, old, new);
}

/* Shared memory has one writer, and needs no lock. */
INLINE void update_alone(u8 *at, u8 *value, u32 size, enum Native native, Combine combine) {
    u64 old = get(at, size);
    put(at, size, updated(old, get(value, size), get(value + LANES * size, size), native, combine));
    put(value, size, old);
}

/* In global memory, a run of lanes with one address makes one exchange. */
INLINE void update_rows(Warp *warp, u32 mask, u32 size, const Places *places, enum Native native,
                        Combine combine) {
    const Launch *launch = warp->block->worker->launch;
    u8 lanes[LANES], *values = cell(warp, size, 0, 0), *host = places->host, *dirty = places->dirty;
    u32 count = 0;
    if (!dirty && !launch->stride && mask == ~0u) {
#pragma GCC unroll 4
        for (u32 lane = 0; lane < LANES; lane++)
            update_alone(host + places->at[lane], values + lane * size, size, native, combine);
        return;
    }
    if (!launch->stride)
        EACH_LANE(lane, mask) lanes[count++] = lane;
    for (u32 n = 0; launch->stride && n < LANES; n++)
        if (mask >> launch->lane_order[n] & 1) lanes[count++] = launch->lane_order[n];
    for (u32 n = 0; !dirty && n < count; n++)
        update_alone(host + places->at[lanes[n]], values + lanes[n] * size, size, native, combine);
    for (u32 first = 0, end; dirty && first < count; first = end) {
        u32 at = places->at[lanes[first]];
        for (end = first + 1; end < count && places->at[lanes[end]] == at;) end++;
        u64 olds[LANES], value;
        do {
            atomic_signal_fence(memory_order_seq_cst);
            value = get(host + at, size);
            for (u32 n = first; n < end; n++) {
                u8 *operand = values + lanes[n] * size;
                olds[n] = value &= ~0ull >> (64 - 8 * size);
                value =
                    updated(value, get(operand, size), get(operand + LANES * size, size), native, combine);
            }
        } while (!swap(host + at, size, olds[first], value));
        for (u32 n = first; n < end; n++) put(values + lanes[n] * size, size, olds[n]);
        dirty[at >> PAGE_BITS] = dirty[(at + size - 1) >> PAGE_BITS] = 1;
    }
}

/* For what the processor has no instruction: 16 bytes, or a value that lies in two mappings. */
static void update_locked(Warp *warp, u32 lane, How how, u64 address, enum Native native, Combine combine) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    u32 size = how.element * how.count;
    u64 old[2] = {0}, operands[2][2] = {{0}}, new[2];
    for (u32 row = 0; row < 2 * how.count; row++)
        operands[row / how.count][row % how.count] = get(cell(warp, how.element, row, lane), how.element);
    pthread_mutex_lock(&lock);
    transfer(warp, how.space, lane, address, (u8 *)old, size, false);
    if (size < 16) new[0] = updated(old[0], operands[0][0], operands[1][0], native, combine);
    else
        memcpy(new,
               native == EXCHANGE               ? operands[0]
               : memcmp(old, operands[0], size) ? old
                                                : operands[1],
               size);
    transfer(warp, how.space, lane, address, (u8 *)new, size, true);
    pthread_mutex_unlock(&lock);
    for (u32 row = 0; row < how.count; row++) put(cell(warp, how.element, row, lane), how.element, old[row]);
}

static bool update_together(Warp *warp, u32 mask, How how, Site *site, u64 offset, u32 native,
                            Combine combine) {
    Places places;
    if (how.count > 1 || !locate(warp, mask, how, site, offset, true, &places) || places.local) return false;
    if (how.element == 4 && native == ADD) update_rows(warp, mask, 4, &places, ADD, NULL);
    else if (how.element == 4) update_rows(warp, mask, 4, &places, native, combine);
    else update_rows(warp, mask, how.element, &places, native, combine);
    return true;
}

EXPORT void warp_atomic(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 native,
                        Combine combine) {
    if (!mask || update_together(warp, mask, how, site, offset, native, combine)) return;
    mask = check_each(warp, line, mask, how, offset, true);
    for (u32 n = 0; n < LANES; n++) {
        u32 lane = warp->block->worker->launch->lane_order[n];
        if (mask >> lane & 1 && !update_together(warp, 1u << lane, how, site, offset, native, combine))
            update_locked(warp, lane, how, address_of(warp, how, lane, offset), native, combine);
    }
}
