/* A checked launch's beginning and end, its memory and its reports. */
#include "checker.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1 << 20, CHUNK_HEADER = 16, MOST_SPARE_CHUNKS = 512 };

/* Kept from launch to launch, since fresh pages cost more than the checks do. Each starts with the next. */
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static u8 *spare_chunks;
static u32 spare_count;

static u8 *take_chunk(void) {
    pthread_mutex_lock(&spare_lock);
    u8 *chunk = spare_chunks;
    if (chunk) spare_chunks = *(u8 **)chunk, spare_count--;
    pthread_mutex_unlock(&spare_lock);
    return chunk ? chunk : malloc(CHUNK);
}

static void give_chunk(u8 *chunk) {
    pthread_mutex_lock(&spare_lock);
    if (spare_count < MOST_SPARE_CHUNKS) *(u8 **)chunk = spare_chunks, spare_chunks = chunk, spare_count++;
    else free(chunk);
    pthread_mutex_unlock(&spare_lock);
}

bool afford(Checker *checker, u64 bytes) {
    Checks *checks = checker->checks;
    if (bytes > checks->budget) checks->exhausted = true;
    else checks->budget -= bytes;
    return !checks->exhausted;
}

void *take_zeros(Checker *checker, u64 bytes) {
    if (bytes > (u64)(checker->chunk_end - checker->chunk_next)) {
        u8 *chunk = afford(checker, CHUNK) ? take_chunk() : NULL;
        if (!chunk) return checker->checks->exhausted = true, NULL;
        *(u8 **)chunk = checker->chunk;
        checker->chunk = chunk, checker->chunk_next = chunk + CHUNK_HEADER,
        checker->chunk_end = chunk + CHUNK;
    }
    void *taken = checker->chunk_next;
    checker->chunk_next += (bytes + 7) & -8;
    return memset(taken, 0, bytes);
}

void add_report(Checker *checker, Report report) {
    Checks *checks = checker->checks;
    u32 hash = (report.here.site * 31 + report.there.site + report.problem) * 0x9E3779B1u >> 16;
    for (;; hash++) {
        u16 *index = &checker->report_index[hash % (2 * MAX_REPORTS)];
        if (!*index && checks->report_count == MAX_REPORTS) return;
        if (!*index) checks->reports[checks->report_count] = report, *index = ++checks->report_count;
        Report *old = &checks->reports[*index - 1];
        if (old->problem == report.problem && old->space == report.space &&
            old->here.site == report.here.site && old->there.site == report.there.site) {
            old->count++;
            return;
        }
    }
}

bool begin_checked_block(Block *block) {
    const Launch *launch = block->worker->launch;
    Checker *checker = launch->checks->checker;
    BlockState *state = block->checked;
    if (!state) {
        state = block->checked = calloc(1, sizeof(BlockState) + block->warp_count * sizeof(WarpState));
        if (!state) return false;
        state->next = checker->blocks, checker->blocks = state;
        state->threads = checker->threads;
        if (!(state->shared = calloc(launch->shared_bytes / 4 + 1, sizeof(Cell)))) return false;
        state->loads.log = malloc(launch->shared_bytes ? LOGGED_LOADS * sizeof(LoggedLoad) : 1);
        if (!state->loads.log || !(state->loads.written = malloc(launch->shared_bytes + 1))) return false;
        for (u32 n = 0; n < block->warp_count; n++)
            if (!(state->warps[n].local = calloc(launch->local_bytes + 1, sizeof(u32)))) return false;
    }
    const u32 *ctaid = block->warps[0].ctaid;
    u64 first = (((u64)ctaid[2] * launch->grid[1] + ctaid[1]) * launch->grid[0] + ctaid[0]) * state->threads;
    if (first + state->threads > UINT32_MAX) launch->checks->exhausted = true;
    state->first = first, state->serial = ++checker->serial;
    state->synced = state->node = state->counted = state->cluster_arrived = state->cluster_passed = 0;
    state->first_arrival.time = 0;
    begin_shared_loads(&state->loads, launch);
    memset(state->arrived, 0, sizeof state->arrived);
    /* Times only rise, so the order of an earlier block's lanes says nothing of this one's. */
    for (WarpState *warp = state->warps; warp < state->warps + block->warp_count; warp++) {
        if (warp->has_clocks) {
            memset(warp->clocks, 0, sizeof warp->clocks);
            memset(warp->last_seen, 0, sizeof warp->last_seen);
        }
        memset(warp->local, 0, warp->local_used * sizeof(u32));
        warp->has_clocks = warp->changed = warp->synced.partial = warp->met.partial = false;
        warp->node = warp->excused = warp->stored = warp->copy_count = warp->local_used = 0;
    }
    return true;
}

bool begin_checks(const Launch *launch) {
    Checker *checker = launch->checks->checker = calloc(1, sizeof(Checker));
    if (!checker) return false;
    checker->checks = launch->checks, checker->launch = launch;
    checker->has_clusters = cluster_size(launch) > 1;
    checker->now = checker->node_count = 1;
    checker->threads = (thread_count(launch) + LANES - 1) & -LANES;
    checker->mappings = calloc(launch->mapping_count + 1, sizeof(MappingState));
    checker->pages = calloc(launch->pages + 1, sizeof(Cell *));
    return checker->mappings && checker->pages;
}

void end_checks(const Launch *launch) {
    Checker *checker = launch->checks->checker;
    if (!checker) return;
    if (launch->checks->watch_all && checker->mappings && checker->pages) collect_stretches(checker);
    for (BlockState *state; (state = checker->blocks); free(state)) {
        checker->blocks = state->next;
        for (u32 n = 0; n < state->threads / LANES; n++)
            free(state->warps[n].local), free(state->warps[n].copies);
        free(state->shared), free(state->loads.log), free(state->loads.written);
    }
    for (u8 *chunk; (chunk = checker->chunk); give_chunk(chunk)) checker->chunk = *(u8 **)chunk;
    free(checker->nodes), free(checker->frontier), free(checker->pages), free(checker->mappings);
    free(checker);
}

EXPORT void free_stretches(Checks *checks) { free(checks->stretches); }

/* For the check that Python's mirrors of these are right. */
EXPORT const u64 checks_layout[] = {sizeof(Checks), offsetof(Checks, reports), sizeof(Watch),
                                    sizeof(Stretch)};
