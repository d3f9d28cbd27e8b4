/* Deferred stores, for launches that overwrite what their other threads read.
 *
 * That is a race, but a GPU mostly wins it: the warps of a grid that fits on it run together, so all have
 * loaded before the first stores. Warps that run one after another would lose it every time. So their global
 * stores wait in a log until the launch ends. PTX allows that in a kernel with no fence or atomic, as long as
 * a warp sees its own stores, and its block's after a barrier: a load that would miss one ends the deferring.
 *
 * Ordinary launches must not pay for this. Each worker samples where its first two blocks load and store, and
 * unless the grid's loads and stores may overlap, it applies its log and leaves the rest to compiled code.
 * Until then, a site is left empty whenever its accesses have to come here.
 */
#include "pages.h"
#include "runtime.h"

#include <stdlib.h>
#include <string.h>

enum {
    SAMPLES = 2,
    MAX_WARPS_TOGETHER = 132 * 64, /* On an H100. */
    MAX_WARPS_ALONE = 32,
    LOG_BYTES = 32 << 20,
    BLOCK_BUDGET = 256, /* Accesses that a block may have sampled, and that it may make once it has stored. */
    MAX_POLLS = 512,    /* A block that runs for so long may be waiting for a deferred store. */
};

typedef struct {
    u32 at[LANES];
    Range range;
    u8 *host;
    u32 mask, element, count, warp, phase;
    u8 values[] __attribute__((aligned(8))); /* Rows, as in the scratch. */
} Store;

struct Footprint {
    Range sampled[SAMPLES];
    Range grid;   /* An estimate for all blocks. */
    u64 boundary; /* The next buffer starts here. */
    bool writing;
};

static bool is_empty(Range range) { return range.start == range.end; }
static bool overlap(Range a, Range b) { return a.start < b.end && b.start < a.end; }

static Range hull(Range a, Range b) {
    if (is_empty(a) || is_empty(b)) return is_empty(a) ? b : a;
    return (Range){a.start < b.start ? a.start : b.start, a.end > b.end ? a.end : b.end};
}

/* The log */

static size_t size_of(const Store *store) { return sizeof(Store) + LANES * store->element * store->count; }

/* Of lanes that store to one place, the lowest wins. */
static void apply_log(Deferral *deferral) {
    for (u8 *next = deferral->log; next < deferral->log + deferral->used; next += size_of((Store *)next)) {
        const Store *store = (Store *)next;
        for (u32 rest = store->mask, lane, size = store->element; rest; rest ^= 1u << lane) {
            lane = 31 - __builtin_clz(rest);
            for (u32 row = 0; row < store->count; row++)
                put(store->host + store->at[lane] + row * size, size,
                    get(store->values + (row * LANES + lane) * size, size));
        }
    }
    deferral->used = 0;
}

void stop_deferring(Worker *worker) {
    apply_log(&worker->deferral);
    worker->deferral.mode = DIRECT;
}

void apply_finished_logs(Run *run) {
    for (Deferral *next = atomic_exchange(&run->finished_logs, NULL); next; next = next->next)
        apply_log(next);
}

/* Sampling */

/* Programs cut many buffers from one allocation. A pointer among the parameters shows where one starts. */
static u64 next_buffer(const Launch *launch, const Mapping *mapping, u64 address) {
    u64 found = mapping->start + mapping->size;
    for (u32 at = 0; at + 8 <= launch->param_bytes; at += 8) {
        u64 pointer = get(launch->params + at, 8);
        if (pointer >= address && pointer < found) found = pointer;
    }
    return found;
}

/* Takes the step from one sampled block to the other for the step along the whole row of the grid. */
static void estimate(const Launch *launch, const Deferral *deferral, Footprint *footprint) {
    const Range *sampled = footprint->sampled;
    Range all = hull(sampled[0], sampled[1]);
    const Mapping *lowest = find_mapping(launch, all.start), *highest = find_mapping(launch, all.end - 1);
    const u32 *first = deferral->ctaid[0], *second = deferral->ctaid[1];
    if (!is_empty(sampled[0]) && !is_empty(sampled[1]) && first[1] == second[1] && first[2] == second[2]) {
        int64_t step = (int64_t)(sampled[1].start - sampled[0].start) / (second[0] - first[0]);
        int64_t start = sampled[0].start - step * first[0], last = start + step * (launch->grid[0] - 1);
        int64_t low = step < 0 ? last : start, high = step < 0 ? start : last;
        all = hull(all,
                   (Range){low > (int64_t)lowest->start ? (u64)low : lowest->start, high > 0 ? high + 1 : 1});
    }
    footprint->grid = all;
    footprint->boundary = next_buffer(launch, highest, all.end);
}

static bool may_overlap(const Footprint *a, const Footprint *b) {
    return overlap((Range){a->grid.start, a->boundary}, (Range){b->grid.start, b->boundary});
}

/* Whether a block loads from a buffer that the grid stores to, other than where it stores itself. */
static bool reads_others_output(const Launch *launch, const Deferral *deferral) {
    Footprint *first = deferral->footprints, *end = first + launch->sites;
    for (Footprint *each = first; each < end; each++)
        if (!is_empty(hull(each->sampled[0], each->sampled[1]))) estimate(launch, deferral, each);
    for (Footprint *load = first; load < end; load++) {
        if (load->writing || !load->boundary) continue;
        Range own[SAMPLES] = {{0}};
        bool shared = false;
        for (Footprint *store = first; store < end; store++) {
            if (!store->writing || !may_overlap(load, store)) continue;
            shared = true;
            for (u32 n = 0; n < SAMPLES; n++) own[n] = hull(own[n], store->sampled[n]);
        }
        for (u32 n = 0; shared && n < SAMPLES; n++) {
            Range loaded = load->sampled[n];
            if (!is_empty(loaded) && (loaded.start < own[n].start || loaded.end > own[n].end)) return true;
        }
    }
    return false;
}

/* Returns whether more accesses of this site are wanted. If not, it is taken to cover the rest of its buffer.
 */
static bool sample(Warp *warp, const Site *site, Range range, bool writing) {
    const Launch *launch = warp->block->worker->launch;
    Deferral *deferral = &warp->block->worker->deferral;
    if (deferral->mode != SAMPLING) return false;
    bool wanted = ++deferral->sampled < BLOCK_BUDGET;
    if (!wanted) range.end = next_buffer(launch, find_mapping(launch, range.start), range.end);
    Footprint *footprint = &deferral->footprints[site - warp->sites];
    footprint->sampled[deferral->samples] = hull(footprint->sampled[deferral->samples], range);
    footprint->writing = writing;
    return wanted;
}

/* Launches and blocks */

static u64 warps_in(const Run *run) { return run->clusters * ((thread_count(run->launch) + LANES - 1) / LANES); }

static bool defers(const Run *run) {
    const Launch *launch = run->launch;
    if (!launch->may_defer || launch->stride || launch->cooperative || cluster_size(launch) > 1) return false;
    return run->clusters <= MAX_WARPS_TOGETHER && warps_in(run) <= MAX_WARPS_TOGETHER && warps_in(run) > 1;
}

/* Another core could store between two loads of a block, which a GPU's blocks, in step, hardly ever do. A tiny
 * grid gains nothing from more cores until it has looped for a while. */
bool starts_alone(const Run *run) { return defers(run) && warps_in(run) <= MAX_WARPS_ALONE; }

void begin_deferring(Worker *worker) {
    const Launch *launch = worker->launch;
    Deferral *deferral = &worker->deferral;
    *deferral = (Deferral){DIRECT, .log = deferral->log};
    if (!defers(worker->run)) return;
    if (!deferral->log) deferral->log = map_pages(LOG_BYTES);
    deferral->footprints = calloc(launch->sites, sizeof(Footprint));
    if (deferral->log && deferral->footprints) deferral->mode = SAMPLING;
    else report(worker, NULL, &(Fault){.kind = CRASH});
}

void end_deferring(Worker *worker) {
    Deferral *deferral = &worker->deferral;
    free(deferral->footprints);
    if (!deferral->used) return;
    deferral->next = worker->run->finished_logs;
    while (!atomic_compare_exchange_weak(&worker->run->finished_logs, &deferral->next, deferral)) continue;
}

static void empty_sites(Block *block) {
    Deferral *deferral = &block->worker->deferral;
    if (deferral->filled) memset(block->warps[0].sites, 0, block->worker->launch->sites * sizeof(Site));
    deferral->filled = false;
}

void defer_for_block(Block *block) {
    Worker *worker = block->worker;
    Deferral *deferral = &worker->deferral;
    if (deferral->mode == SAMPLING && deferral->sampled && ++deferral->samples == SAMPLES) {
        if (deferral->raced || reads_others_output(worker->launch, deferral)) deferral->mode = DEFERRING;
        else stop_deferring(worker);
    }
    if (deferral->mode == SAMPLING) {
        memcpy(deferral->ctaid[deferral->samples], block->warps[0].ctaid, sizeof deferral->ctaid[0]);
        empty_sites(block);
    }
    deferral->block_start = deferral->used;
    deferral->stored = (Range){0};
    deferral->sampled = deferral->late = deferral->polls = 0;
}

void poll_deferring(Worker *worker) {
    call_helpers(worker->run);
    if (++worker->deferral.polls < MAX_POLLS) return;
    stop_deferring(worker);
    apply_finished_logs(worker->run);
}

/* Accesses */

static bool must_see_deferred(Warp *warp, Range range) {
    Deferral *deferral = &warp->block->worker->deferral;
    if (!overlap(range, deferral->stored)) return false;
    for (size_t at = deferral->block_start; at < deferral->used;
         at += size_of((Store *)(deferral->log + at))) {
        const Store *store = (Store *)(deferral->log + at);
        if (!overlap(range, store->range)) continue;
        if (store->warp == warp->index || store->phase != warp->block->phase) return true;
        deferral->raced = true;
    }
    return false;
}

bool note_load(Warp *warp, const Site *site, Range range) {
    Worker *worker = warp->block->worker;
    Deferral *deferral = &worker->deferral;
    deferral->loaded = true;
    bool watched = sample(warp, site, range, false);
    if (!is_empty(deferral->stored)) {
        bool late = worker->launch->waits || deferral->last_warp == warp->index;
        if (must_see_deferred(warp, range) || (late && ++deferral->late > BLOCK_BUDGET))
            stop_deferring(worker);
        watched |= late;
    }
    deferral->filled |= !watched;
    return watched;
}

/* A store that comes before any load is one that a GPU's other blocks may well see. */
bool defer_store(Warp *warp, const Site *site, Range range, u32 mask, How how, const Places *places) {
    Worker *worker = warp->block->worker;
    Deferral *deferral = &worker->deferral;
    size_t bytes = LANES * how.element * how.count;
    if (!deferral->loaded || ++deferral->late > BLOCK_BUDGET ||
        deferral->used + sizeof(Store) + bytes > LOG_BYTES) {
        stop_deferring(worker);
        return false;
    }
    sample(warp, site, range, true);
    Store *store = (Store *)(deferral->log + deferral->used);
    store->range = range, store->host = places->host, store->mask = mask;
    store->element = how.element, store->count = how.count;
    store->warp = deferral->last_warp = warp->index, store->phase = warp->block->phase;
    memcpy(store->at, places->at, sizeof store->at);
    memcpy(store->values, warp->scratch->data, bytes);
    deferral->used += size_of(store);
    deferral->stored = hull(deferral->stored, range);
    empty_sites(warp->block);
    return true;
}
