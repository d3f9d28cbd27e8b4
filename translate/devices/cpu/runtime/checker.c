/* A checked launch's beginning and end, its memory and its reports. */
#include "checker.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_HEADER = 16, CHUNK = 1 << 18, MOST_SPARE_CHUNKS = 2048 };

/* Blocks that exchange values may take other paths with other timing. A short launch has too few of them to
 * take all, and is cheap to run in one fixed order. */
enum { FEW_WRITES = 1 << 15 };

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
    if (__atomic_sub_fetch(&checks->budget, bytes, __ATOMIC_RELAXED) < 0) checks->exhausted = true;
    return !checks->exhausted;
}

void *take_zeros(Checker *checker, Arena *arena, u64 bytes) {
    if (bytes > (u64)(arena->end - arena->next)) {
        u8 *chunk = afford(checker, CHUNK) ? take_chunk() : NULL;
        if (!chunk) return checker->checks->exhausted = true, NULL;
        *(u8 **)chunk = arena->chunks;
        *arena = (Arena){chunk, chunk + CHUNK_HEADER, chunk + CHUNK};
    }
    void *taken = arena->next;
    arena->next += (bytes + 7) & -8;
    return memset(taken, 0, bytes);
}

static void give_back(Checker *checker, Arena *arena) {
    for (u8 *chunk; (chunk = arena->chunks); give_chunk(chunk)) {
        arena->chunks = *(u8 **)chunk;
        __atomic_add_fetch(&checker->checks->budget, CHUNK, __ATOMIC_RELAXED);
    }
    *arena = (Arena){0};
}

static void count_report(Report *reports, u32 *count, u16 *indices, Report report) {
    u32 hash = (report.here.site * 31 + report.there.site + report.problem) * 0x9E3779B1u >> 16;
    for (;; hash++) {
        u16 *index = &indices[hash % (2 * MAX_REPORTS)];
        if (!*index) {
            if (*count < MAX_REPORTS) reports[*count] = report, *index = ++*count;
            return;
        }
        Report *old = &reports[*index - 1];
        if (old->problem == report.problem && old->space == report.space &&
            old->here.site == report.here.site && old->there.site == report.there.site) {
            old->count += report.count;
            return;
        }
    }
}

void add_report(Checker *checker, Report report) {
    report.count = 1;
    count_report(checker->reports, &checker->report_count, checker->report_index, report);
}

static Checker *checker_for(Worker *worker) {
    const Launch *launch = worker->launch;
    Common *common = launch->checks->common;
    pthread_mutex_lock(&common->lock);
    Checker *checker = common->checkers;
    while (checker && checker->worker != worker) checker = checker->next;
    pthread_mutex_unlock(&common->lock);
    if (checker || !(checker = calloc(1, sizeof(Checker)))) return checker;
    if (!(checker->mappings = calloc(launch->mapping_count + 1, sizeof(MappingState))))
        return free(checker), NULL;
    checker->checks = launch->checks, checker->worker = worker, checker->launch = launch;
    checker->has_clusters = cluster_size(launch) > 1;
    checker->now = checker->node_count = 1;
    checker->threads = (thread_count(launch) + LANES - 1) & -LANES;
    pthread_mutex_lock(&common->lock);
    checker->next = common->checkers, common->checkers = checker;
    pthread_mutex_unlock(&common->lock);
    return checker;
}

static bool add_block_state(Block *block) {
    const Launch *launch = block->worker->launch;
    Checker *checker = checker_for(block->worker);
    BlockState *state =
        checker ? calloc(1, sizeof(BlockState) + block->warp_count * sizeof(WarpState)) : NULL;
    if (!(block->checked = state)) return false;
    state->next = checker->blocks, checker->blocks = state;
    state->checker = checker, state->threads = checker->threads;
    if (!(state->shared = calloc(launch->shared_bytes / WORD + 1, sizeof(Cell)))) return false;
    state->log.entries = malloc(launch->shared_bytes ? LOG_ENTRIES * sizeof(Logged) : 1);
    state->global.log = malloc(global_owner(state) ? LOG_ENTRIES * sizeof(Logged) : 1);
    state->log.windows = calloc(launch->sites, sizeof(Window));
    if (!state->log.entries || !state->global.log || !state->log.windows) return false;
    if (!(state->written = malloc(launch->shared_bytes + 1))) return false;
    for (u32 n = 0; n < block->warp_count; n++)
        if (!(state->warps[n].local = calloc(launch->local_bytes + 1, sizeof(u32)))) return false;
    return true;
}

static void end_block(BlockState *state) {
    end_block_shadow(state);
    give_back(state->checker, &state->arena);
}

bool begin_checked_block(Block *block) {
    const Launch *launch = block->worker->launch;
    if (!block->checked && !add_block_state(block)) return false;
    BlockState *state = block->checked;
    Checker *checker = state->checker;
    end_block(state);
    const u32 *ctaid = block->warps[0].ctaid;
    u64 first = (((u64)ctaid[2] * launch->grid[1] + ctaid[1]) * launch->grid[0] + ctaid[0]) * state->threads;
    if (first + state->threads > UINT32_MAX) launch->checks->exhausted = true;
    state->first = first, state->serial = ++checker->serial;
    state->synced = state->node = state->counted = state->cluster_arrived = state->cluster_passed = 0;
    state->first_arrival.time = 0;
    begin_shared_log(state);
    memset(state->arrived, 0, sizeof state->arrived);
    /* Times only rise, so the order of an earlier block's lanes says nothing of this one's. */
    for (WarpState *warp = state->warps; warp < state->warps + block->warp_count; warp++) {
        if (warp->has_clocks) {
            memset(warp->clocks, 0, sizeof warp->clocks);
            memset(warp->last_seen, 0, sizeof warp->last_seen);
        }
        memset(warp->local, 0, warp->local_used * sizeof(u32));
        warp->has_clocks = warp->changed = warp->synced.partial = warp->met.partial = false;
        warp->node = warp->excused = warp->stored = warp->left = warp->copy_count = warp->local_used = 0;
    }
    return true;
}

bool begin_checks(const Launch *launch) {
    Common *common = launch->checks->common = calloc(1, sizeof(Common));
    if (!common) return false;
    common->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (u32 n = 0; n < PAGE_LOCKS; n++) common->page_locks[n] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return (common->pages = calloc(launch->pages + 1, sizeof(void *)));
}

/* In the order of their blocks, as one worker would have made them. */
static void merge_reports(Checks *checks) {
    u16 indices[2 * MAX_REPORTS] = {0};
    for (;;) {
        Checker *first = NULL;
        for (Checker *checker = checks->common->checkers; checker; checker = checker->next)
            if (checker->reports_merged < checker->report_count &&
                (!first || checker->reports[checker->reports_merged].here.thread <
                               first->reports[first->reports_merged].here.thread))
                first = checker;
        if (!first) return;
        count_report(checks->reports, &checks->report_count, indices,
                     first->reports[first->reports_merged++]);
    }
}

static void merge_stretches(Checks *checks, const Checker *checker) {
    if (!checker->stretch_count) return;
    Stretch *all =
        realloc(checks->stretches, (checks->stretch_count + checker->stretch_count) * sizeof(Stretch));
    if (!all) return (void)(checks->exhausted = true);
    memcpy(all + checks->stretch_count, checker->stretches, checker->stretch_count * sizeof(Stretch));
    checks->stretches = all, checks->stretch_count += checker->stretch_count;
}

static bool has_missed_loads(const Launch *launch) {
    for (u64 n = 0; n < launch->mapping_count; n++) {
        bool read_unwatched = false, written = false;
        for (Checker *checker = launch->checks->common->checkers; checker; checker = checker->next)
            read_unwatched |= checker->mappings[n].read_unwatched, written |= checker->mappings[n].written;
        if (read_unwatched && written) return true;
    }
    return false;
}

static void free_checker(Checker *checker) {
    for (BlockState *state; (state = checker->blocks); free(state)) {
        checker->blocks = state->next;
        for (u32 n = 0; n < state->threads / LANES; n++)
            free(state->warps[n].local), free(state->warps[n].copies);
        free(state->shared), free(state->written), free(state->global.table);
        free(state->log.entries), free(state->log.windows), free(state->global.log);
    }
    give_back(checker, &checker->arena);
    free(checker->nodes), free(checker->frontier), free(checker->mappings), free(checker->stretches);
    free(checker);
}

void end_checks(const Launch *launch) {
    Checks *checks = launch->checks;
    Common *common = checks->common;
    if (!common) return;
    u64 writes = 0;
    for (Checker *checker = common->checkers; checker; checker = checker->next) {
        writes += checker->writes;
        for (BlockState *state = checker->blocks; state; state = state->next) end_block(state);
        merge_stretches(checks, checker);
    }
    merge_reports(checks);
    checks->entangled |= checks->exchanged && writes < FEW_WRITES;
    checks->missed = checks->races != NO_RACES && has_missed_loads(launch);
    for (Checker *checker; (checker = common->checkers); free_checker(checker))
        common->checkers = checker->next;
    free(common->pages), free(common);
}

EXPORT void free_stretches(Checks *checks) { free(checks->stretches); }

/* For the check that Python's mirrors of these are right. */
EXPORT const u64 checks_layout[] = {sizeof(Checks), offsetof(Checks, reports), sizeof(Watch),
                                    sizeof(Stretch)};
