/* Loads, stores and atomics under the sanitizer. A lane whose access is wrong is reported and left out, and
 * the launch goes on. */
#include "checker.h"

#include <string.h>

enum { MOST_BYTES = 32, PAGE = 1 << PAGE_BITS };

/* What the compiler knows of an access: see passes/origins.py. */
typedef struct {
    u32 flags, space;
    u64 origin; /* In global memory, the pointer that the address comes from; elsewhere, its variable. */
    u32 extent; /* The variable's size. */
} Intent;

typedef struct {
    u8 *host, *bytes;
    u32 offset, size; /* In shared or local memory; how much of the access exists. */
    BlockState *block;
    const Mapping *mapping;
} Place;

static MappingState *mapping_state(Checker *checker, const Mapping *mapping) {
    MappingState *state = &checker->mappings[mapping - checker->launch->mappings];
    if (state->found) return state;
    const Checks *checks = checker->checks;
    const Watch *watch = checks->watches;
    for (u32 count = checks->watch_count; count > 1; count -= count / 2)
        if (watch[count / 2].start <= mapping->start) watch += count / 2;
    if (checks->watch_count && watch->start == mapping->start) state->watch = *watch;
    state->watch.watched |= checks->watch_all;
    state->found = true;
    return state;
}

/* A pointer belongs to the allocation that it points into or just past. */
static bool has_strayed(Checker *checker, const Mapping *mapping, Intent intent) {
    if (intent.space != GLOBAL || intent.origin - mapping->start <= mapping->size) return false;
    const Mapping *own = find_mapping(checker->launch, intent.origin);
    return own &&
           !(mapping_state(checker, own)->watch.joined && mapping_state(checker, mapping)->watch.joined);
}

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

/* These three stamp the access, and return a bit for each of its bytes that nothing had written. */

INLINE u32 touch_global(Warp *warp, Touch *touch, const Place *place) {
    Checker *checker = touch->checker;
    const Mapping *mapping = place->mapping;
    u64 number = mapping - checker->launch->mappings, at = touch->address - mapping->start;
    MappingState *state = &checker->mappings[number];
    if (touch->flags & WRITES) {
        Worker *worker = warp->block->worker;
        u8 *dirty = worker->dirty + mapping->first_page;
        worker->run->touched[number] = dirty[at / PAGE] = dirty[(at + place->size - 1) / PAGE] = 1;
        checker->checks->missed |= state->read_unwatched;
        state->watch.watched = true;
    }
    if (!state->watch.watched) state->read_unwatched = true;
    touch->owner = 0;
    for (u32 done = 0, step; state->watch.watched && done < place->size; done += step) {
        u32 within = (at + done) % PAGE;
        step = place->size - done < PAGE - within ? place->size - done : PAGE - within;
        Cell *cells = global_cells(checker, mapping, at + done);
        if (cells) touch_cells(touch, cells, within, step);
    }
    u32 unwritten = 0;
    for (u32 n = 0; place->bytes && n < place->size; n++) {
        unwritten |= (u32)!place->bytes[n] << n;
        if (touch->flags & WRITES) place->bytes[n] |= WRITTEN_NOW;
    }
    return unwritten;
}

INLINE u32 touch_shared(Touch *touch, const Place *place) {
    if (touch->flags & ASYNC && place->block == touch->block)
        begin_copy(touch, place->offset, touch->flags & BULK);
    if (touch->flags & MBARRIER && !(touch->flags & WRITES))
        land_complete_copies(place->block, place->offset);
    if (touch->flags & WRITES) before_shared_write(touch->checker, place->block, place->offset, place->size);
    touch->owner = place->block->serial;
    touch_cells(touch, place->block->shared, place->offset, place->size);
    return touch->checker->checks->exhausted ? 0 : touch->unwritten;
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
    if (place->size == 4) memcpy(writing ? host : value, writing ? value : host, 4);
    else memcpy(writing ? host : value, writing ? value : host, place->size);
}

/* An arrival is made here, lane by lane, to see which one completes the phase. */
static void arrive(Warp *warp, Touch *touch, const Place *place, How how, Site *site, u64 offset,
                   Combine combine) {
    Signal *signal = shared_signal(touch->checker, place->block, place->offset);
    u64 before = get(place->host, 8);
    warp_atomic(warp, touch->stamp.site >> LINE_SHIFT, 1u << touch->lane, how, site, offset, COMBINE,
                combine);
    if (!signal) return;
    release_to_mbarrier(warp, touch->lane, signal);
    if (!((before ^ get(place->host, 8)) >> touch->checker->checks->phase_bit & 1)) return;
    complete_phase(signal);
    mark_copies_complete(place->block, place->offset);
}

/* Makes loads and stores. Of an atomic, returns the lanes that are still to make it. */
INLINE u32 access_each(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, Intent intent,
                       bool loads, bool stores, Combine combine) {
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
                    arrive(warp, &touch, &place, how, site, offset, combine);
                else good |= 1u << lane;
                continue;
            }
        }
        for (u32 row = 0; loads && row < how.count; row++)
            put(cell(warp, how.element, row, lane), how.element, get(value + row * how.element, how.element));
    }
    return good;
}

/* Most loads are from an allocation that is all written, and that the launch only reads. */
INLINE bool needs_no_shadow(Warp *warp, u32 mask, How how, u64 offset, Intent intent) {
    if (how.space > GLOBAL) return false;
    Checker *checker = checker_of(warp);
    const Mapping *mapping =
        find_mapping(checker->launch, address_of(warp, how, __builtin_ctz(mask), offset));
    u64 size = how.element * how.count, wrong = 0;
    if (!mapping || mapping->size < size || has_strayed(checker, mapping, intent)) return false;
    MappingState *state = mapping_state(checker, mapping);
    if (state->watch.watched || state->watch.bytes) return false;
    for (u32 lane = 0; lane < LANES; lane++) {
        u64 address = warp->scratch->wide[lane] + offset;
        wrong |= ((address - mapping->start > mapping->size - size) | (address & (size - 1))) &
                 -(u64)(mask >> lane & 1);
    }
    state->read_unwatched |= !wrong;
    return !wrong;
}

/* In a cluster, a block's barrier does not end what other blocks do to its shared memory. */
INLINE bool is_logged(Warp *warp, u32 line, u32 mask, How how, u64 offset, Intent intent) {
    if (how.space != SHARED || intent.flags || !warp->shared_size || checker_of(warp)->has_clusters)
        return false;
    bool bounded = intent.space == SHARED;
    u32 end = bounded && intent.extent ? intent.origin + intent.extent : warp->shared_size;
    return log_shared_load(warp, stamp_of(warp, 0, line, 0), mask, how.element * how.count, offset,
                           bounded ? intent.origin : 0, end);
}

/* The commonest access gets a copy of the loop to itself. */
INLINE void move_checked(Warp *warp, u32 line, u32 mask, How how, u64 offset, Intent intent, bool stores) {
    if (how.space == GLOBAL && how.element == 4 && how.count == 1)
        access_each(warp, line, mask, (How){GLOBAL, 4, 1}, NULL, offset, intent, !stores, stores, NULL);
    else access_each(warp, line, mask, how, NULL, offset, intent, !stores, stores, NULL);
}

EXPORT void warp_check_load(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 flags,
                            u32 space, u64 origin, u32 extent) {
    Intent intent = {flags, space, origin, extent};
    if (!mask) return;
    if (needs_no_shadow(warp, mask, how, offset, intent) || is_logged(warp, line, mask, how, offset, intent))
        warp_load(warp, line, mask, how, site, offset);
    else move_checked(warp, line, mask, how, offset, intent, false);
}

EXPORT void warp_check_store(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 flags,
                             u32 space, u64 origin, u32 extent) {
    move_checked(warp, line, mask, how, offset, (Intent){flags, space, origin, extent}, true);
}

EXPORT void warp_check_atomic(Warp *warp, u32 line, u32 mask, How how, Site *site, u64 offset, u32 flags,
                              u32 space, u64 origin, u32 extent, u32 native, Combine combine) {
    Intent intent = {flags, space, origin, extent};
    u32 good = access_each(warp, line, mask, how, site, offset, intent, true, true, combine);
    warp_atomic(warp, line, good, how, site, offset, native, combine);
}
