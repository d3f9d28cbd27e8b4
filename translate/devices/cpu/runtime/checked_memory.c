/* Loads, stores and atomics under the sanitizer, lane by lane. A lane whose access is wrong is reported and
 * left out, and the launch goes on. */
#include "checker.h"

#include <string.h>

enum { MOST_BYTES = 32 };

typedef struct {
    u8 *host, *bytes;
    u32 offset, size; /* In shared or local memory; how much of the access exists. */
    BlockState *block;
    const Mapping *mapping;
} Place;

/* `place` holds the previous lane's. Returns how many bytes there are from the address on. */
INLINE u64 find_place(Warp *warp, Touch *touch, Intent intent, Place *place) {
    Checker *checker = touch->checker;
    u64 address = touch->address;
    if (touch->space == GLOBAL) {
        const Mapping *mapping = place->mapping;
        if (!mapping || address - mapping->start >= mapping->size) {
            place->mapping = NULL;
            if (!(mapping = find_mapping(checker->launch, address)) || has_strayed(checker, mapping, intent))
                return 0;
            place->mapping = mapping;
            mapping_state(checker, mapping);
        }
        u8 *bytes = checker->mappings[mapping - checker->launch->mappings].watch.bytes;
        u64 at = address - mapping->start, room = mapping->size - at;
        place->host = mapping->host + at, place->bytes = bytes ? bytes + at : NULL;
        for (u32 n = 0; bytes && n < touch->size && n < room; n++)
            if (bytes[at + n] & UNALLOCATED) return n;
        return room;
    }
    u64 end = touch->space == LOCAL ? checker->launch->local_bytes : checker->launch->param_bytes;
    if (touch->space == SHARED) {
        u64 other = address >> RANK_SHIFT;
        if (other > MAX_CLUSTER || !(place->host = other ? shared_of(warp, other - 1) : warp->shared))
            return 0;
        place->block = other ? warp->block->leader->members[other - 1]->checked : touch->block;
        address &= (1 << RANK_SHIFT) - 1, end = warp->shared_size;
        place->host += address;
    } else if (touch->space == PARAM && touch->flags & WRITES) {
        return 0;
    }
    place->offset = address, place->bytes = NULL;
    if (intent.space == touch->space) {
        if (address < intent.origin) return 0;
        if (intent.extent && intent.origin + intent.extent < end) end = intent.origin + intent.extent;
    }
    return address < end ? end - address : 0;
}

/* These stamp the access, and return a bit for each of its bytes that nothing had written. */

INLINE u32 touch_bytes(u8 *bytes, u32 size, u32 flags) {
    u32 unwritten = 0;
    for (u32 n = 0; bytes && n < size; n++) {
        unwritten |= (u32)!bytes[n] << n;
        if (flags & WRITES) bytes[n] |= WRITTEN_NOW;
    }
    return unwritten;
}

INLINE u32 touch_global(Warp *warp, Touch *touch, const Place *place) {
    const Mapping *mapping = place->mapping;
    u64 at = touch->address - mapping->start;
    if (touch->flags & WRITES) {
        Worker *worker = warp->block->worker;
        u8 *dirty = worker->dirty + mapping->first_page;
        worker->run->touched[mapping - worker->launch->mappings] = 1;
        dirty[at / PAGE] = dirty[(at + place->size - 1) / PAGE] = 1;
    }
    touch->owner = global_owner(touch->block);
    bool watched = watch_access(touch->checker, mapping, touch->flags);
    for (u32 done = 0, step; watched && done < place->size; done += step) {
        u32 within = (at + done) % SEGMENT;
        step = place->size - done < SEGMENT - within ? place->size - done : SEGMENT - within;
        note_global(touch, mapping, at + done, step);
        Cell *cells = global_cells(touch->block, mapping, at + done);
        if (!cells) break;
        if (touch->flags & ASYNC) begin_copy(touch, cells, within, step, 0);
        touch_cells(touch, cells, within, step);
    }
    return touch_bytes(place->bytes, place->size, touch->flags);
}

INLINE u32 touch_shared(Touch *touch, const Place *place) {
    BlockState *block = touch->owner = place->block;
    if (touch->checker->checks->races != NO_RACES) {
        u64 parts = before_shared_stamps(block, place->offset, place->offset + place->size - 1, touch->flags);
        if (touch->flags & ASYNC && block == touch->block)
            begin_copy(touch, block->shared, place->offset, place->size, parts);
        if (touch->flags & MBARRIER && !(touch->flags & WRITES)) land_complete_copies(block, place->offset);
        touch_cells(touch, block->shared, place->offset, place->size);
    }
    return touch_bytes(block->written + place->offset, place->size, touch->flags);
}

INLINE u32 touch_local(Touch *touch, const Place *place) {
    WarpState *warp = touch->warp;
    u32 unwritten = 0, *lanes = warp->local + place->offset;
    for (u32 n = 0; n < place->size; n++) {
        unwritten |= (~lanes[n] >> touch->lane & 1) << n;
        lanes[n] |= (touch->flags & WRITES) << touch->lane;
    }
    if (place->offset + place->size > warp->local_used) warp->local_used = place->offset + place->size;
    return unwritten;
}

static void report_access(Touch *touch, enum Problem problem, Intent intent) {
    bool known = intent.space == touch->space;
    add_report(touch->checker, (Report){touch->address, known ? intent.origin : UINT64_MAX, 0, problem,
                                        touch->space, touch->size, known ? intent.extent : 0, touch->stamp});
}

static bool is_poisoned(const Checks *checks, u32 line) {
    for (u32 n = 0; n < checks->poisoned_count; n++)
        if (checks->poisoned[n] == line) return true;
    return false;
}

/* The `takers` shuffle from lanes that take no part. Returns what they are to get, or 0 for no poison. */
EXPORT u32 warp_check_shuffle(Warp *warp, u32 line, u32 mask, u32 takers) {
    Checker *checker = checker_of(warp);
    EACH_LANE(lane, takers)
        add_report(checker, (Report){.problem = UNWRITTEN, .here = stamp_of(warp, lane, line, 0)});
    return is_poisoned(checker->checks, line) ? checker->checks->poison * 0x01010101 : 0;
}

/* Local memory starts with what an earlier thread left, so it reads as zeros to make runs alike. */
static void read_unwritten(Touch *touch, Intent intent, u32 unwritten, u8 *value) {
    const Checks *checks = touch->checker->checks;
    report_access(touch, UNWRITTEN, intent);
    bool poisoned = is_poisoned(checks, touch->stamp.site >> LINE_SHIFT);
    EACH_LANE(n, poisoned || touch->space == LOCAL ? unwritten : 0) value[n] = poisoned ? checks->poison : 0;
}

INLINE void move_bytes(Warp *warp, const Touch *touch, const Place *place, u8 *value, bool writing) {
    if (touch->space == LOCAL) {
        for (u32 n = 0; n < place->size; n++) {
            u8 *byte = local_byte(warp, place->offset + n, touch->lane);
            *(writing ? byte : value + n) = *(writing ? value + n : byte);
        }
        return;
    }
    u8 *host = touch->space == PARAM ? (u8 *)warp->params + place->offset : place->host;
    u8 *to = writing ? host : value, *from = writing ? value : host;
    /* Another core may be watching, so these sizes move in one instruction. */
    if (place->size == 16) *(volatile Pair *)to = *(volatile Pair *)from;
    else if (place->size <= 8 && !(place->size & (place->size - 1)))
        put(to, place->size, get(from, place->size));
    else memcpy(to, from, place->size);
}

/* An arrival is made here, lane by lane, to see which one completes the phase. */
static void arrive(Warp *warp, Touch *touch, const Place *place, How how, u64 offset, Combine combine) {
    Signal *signal = shared_signal(place->block, place->offset);
    u64 before = get(place->host, 8);
    warp_atomic(warp, touch->stamp.site >> LINE_SHIFT, 1u << touch->lane, how, &(Site){0}, offset, COMBINE,
                combine);
    if (!signal) return;
    release_to_mbarrier(warp, touch->lane, signal);
    if (!((before ^ get(place->host, 8)) >> touch->checker->checks->phase_bit & 1)) return;
    complete_phase(signal);
    mark_copies_complete(place->block, place->offset);
}

/* Makes loads and stores. Of an atomic, returns the lanes that are still to make it. */
static u32 access_each(Warp *warp, u32 line, u32 mask, How how, u64 offset, Intent intent, bool loads,
                       bool stores, Combine combine) {
    u32 size = how.element * how.count, good = 0;
    Touch touch = {checker_of(warp), warp->block->checked, state_of(warp), .flags = intent.flags,
                   .size = size};
    Stamp first = stamp_of(warp, 0, line, intent.flags);
    Place place = {0};
    EACH_LANE(lane, mask) {
        u8 value[MOST_BYTES] = {0};
        u64 address = address_of(warp, how, lane, offset);
        touch.space = space_of(how.space, address);
        touch.address = touch.space == GLOBAL ? address : address & ((1ull << WINDOW_BITS) - 1);
        touch.lane = lane, touch.stamp = (Stamp){touch.checker->now, first.thread + lane, first.site};
        u64 room = find_place(warp, &touch, intent, &place);
        place.size = size - how.unread;
        if (room < place.size || address & (size - 1)) {
            report_access(&touch, room < place.size ? OUTSIDE : UNALIGNED, intent);
            u32 kind = room < place.size ? OUT_OF_BOUNDS : MISALIGNED;
            if (!forgive(warp))
                fail(warp, line, lane,
                     (Fault){touch.address, kind, .space = touch.space, .size = size, .writing = stores});
        } else {
            if (!loads) {
                for (u32 row = 0; row < how.count; row++)
                    put(value + row * how.element, how.element,
                        get(cell(warp, how.element, row, lane), how.element));
                touch.same_value = touch.space <= SHARED && (size == 4 ? get(place.host, 4) == get(value, 4)
                                                                       : !memcmp(place.host, value, size));
            }
            u32 unwritten = touch.space == GLOBAL   ? touch_global(warp, &touch, &place)
                            : touch.space == SHARED ? touch_shared(&touch, &place)
                            : touch.space == LOCAL  ? touch_local(&touch, &place)
                                                    : 0;
            if (stores && touch.space != LOCAL)
                touch.warp->stored |= 1u << lane, touch.warp->last_store[lane] = line;
            move_bytes(warp, &touch, &place, value, !loads);
            if (loads && unwritten) {
                read_unwritten(&touch, intent, unwritten, value);
                if (stores) move_bytes(warp, &touch, &place, value, true);
            }
            if (loads && stores) {
                if (intent.flags & MBARRIER && touch.space == SHARED)
                    arrive(warp, &touch, &place, how, offset, combine);
                else good |= 1u << lane;
                continue;
            }
        }
        for (u32 row = 0; loads && row < how.count; row++)
            put(cell(warp, how.element, row, lane), how.element, get(value + row * how.element, how.element));
    }
    return good;
}

EXPORT void warp_check_load(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 flags,
                            u32 space, u64 origin, u32 extent) {
    Intent intent = {flags, space, origin, extent};
    if (mask && !load_together(warp, line, mask, how, site, offset, &intent))
        access_each(warp, line, mask, how, offset, intent, true, false, NULL);
}

EXPORT void warp_check_store(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 flags,
                             u32 space, u64 origin, u32 extent) {
    Intent intent = {flags, space, origin, extent};
    if (mask && (mask = store_together(warp, line, mask, how, offset, &intent)))
        access_each(warp, line, mask, how, offset, intent, false, true, NULL);
}

EXPORT void warp_check_atomic(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 flags,
                              u32 space, u64 origin, u32 extent, u32 native, Combine combine) {
    Intent intent = {flags, space, origin, extent};
    if (mask && !check_update_together(warp, line, mask, how, offset, &intent))
        mask = access_each(warp, line, mask, how, offset, intent, true, true, combine);
    warp_atomic(warp, line, mask, how, site, offset, native, combine);
}
