/* One worker's share of a launch: its blocks, and the fibers of their warps. */
#include "clock.h"
#include "pages.h"
#include "runtime.h"
#include "stacks.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
    SPIN_ROUNDS = 256,       /* Rounds in which all resident blocks only spin, before another may start. */
    SPINS_BEFORE_SPLIT = 16, /* Yields with the same lanes at the same place. */
    MAX_RESIDENT_WARPS = 1 << 14, /* For one worker, unless the launch is cooperative. */
    LONGEST_SLEEP = 1000000,      /* Nanoseconds, as in PTX. */
    SHORTEST_THREAD_SLEEP = 100000,
};

double now(void) { return monotonic_ns() * 1e-9; }

u32 thread_count(const Launch *launch) {
    return launch->block[0] * launch->block[1] * launch->block[2];
}

static void begin_warp(Warp *warp, const Launch *launch, u32 index) {
    u32 left = thread_count(launch) - index * LANES;
    warp->index = index;
    warp->after_barrier = warp->at_cluster_barrier = 0;
    warp->tids = launch->tids[index];
    warp->live = warp->alive = left >= LANES ? ~0u : (1u << left) - 1;
}

/* Faults */

/* The fault of the lowest block is kept, and earlier blocks run on, so that the report does not depend on
 * timing. */
void report(Worker *worker, Block *block, Fault *fault) {
    Run *run = worker->run;
    u64 number = block && fault->kind != TIMEOUT ? block->number : 0;
    for (u32 n = 0; block && n < block->fiber_count && fault->position_count < MAX_POSITIONS; n++) {
        Fiber *fiber = &block->fibers[n];
        u32 lanes = fiber->lanes & fiber->warp->live;
        if (fiber->state != DONE)
            fault->positions[fault->position_count++] =
                (WarpPosition){fiber->warp->index, lanes, fiber->state, fiber->line, fiber->barrier};
    }
    if (block) memcpy(fault->block, block->warps[0].ctaid, sizeof fault->block);
    pthread_mutex_lock(&run->fault_lock);
    if (number < run->stop_from) {
        if (!worker->launch->fault.kind || fault->kind != TIMEOUT) worker->launch->fault = *fault;
        run->stop_from = number;
    }
    pthread_mutex_unlock(&run->fault_lock);
}

_Noreturn void fail(Warp *warp, u32 line, u32 lane, Fault fault) {
    Worker *worker = warp->block->worker;
    worker->current->line = fault.line = line;
    fault.thread = warp->index * LANES + lane;
    report(worker, warp->block, &fault);
    for (;;) switch_to_worker(worker, STOP);
}

EXPORT void warp_fault(Warp *warp, u32 line, u32 mask, u32 kind) {
    fail(warp, line, __builtin_ctz(mask), (Fault){.kind = kind});
}

static bool out_of_time(Run *run) {
    return run->launch->timeout && now() - run->started > run->launch->timeout;
}

/* Fibers */

void switch_to_worker(Worker *worker, enum Request request) {
    worker->request = request;
    switch_stack(&worker->current->sp, worker->sp);
}

/* A kernel in which no warp ever waits: the warps run one after another, as one fiber. */
static void run_all_warps(Warp *warp) {
    Block *block = warp->block;
    Launch *launch = block->worker->launch;
    void (*entry)(Warp *) = launch->entry;
    for (u32 n = 0; n < block->warp_count; n++) {
        begin_warp(warp, launch, launch->warp_order[n]);
        entry(warp);
    }
    block->unfinished = 0;
    switch_to_worker(block->worker, NEXT);
}

static void run_one_warp(Warp *warp) {
    Block *block = warp->block;
    block->worker->launch->entry(warp);
    Fiber *fiber = block->worker->current; /* Perhaps a copy of the one that started. */
    fiber->state = DONE;
    block->unfinished--;
    warp->live &= ~fiber->lanes;
    if (!warp->live) block->live_warps &= ~(1u << warp->index);
    if (block->open_barriers || block->exchanging) release_completed(block);
    park(warp);
}

static Fiber *next_runnable(Block *block) {
    u32 count = block->fiber_count, n = block->turn;
    for (u32 left = block->unfinished ? count : 0; left; left--) {
        n = n + 1 >= count ? 0 : n + 1;
        if (block->fibers[n].state == RUNNABLE) return &block->fibers[n];
    }
    return NULL;
}

static void *enter(Worker *worker, Fiber *fiber) {
    Warp *warp = fiber->warp;
    worker->current = fiber;
    warp->block->turn = fiber->position;
    warp->alive = fiber->lanes & warp->live;
    if (!fiber->sp) {
        const Launch *launch = worker->launch;
        u8 *bottom = (u8 *)warp->stack_limit - launch->stack_margin;
        fiber->sp = prepare_stack(warp->stack_top, bottom, launch->waits ? run_one_warp : run_all_warps, warp);
    }
    return fiber->sp;
}

void park(Warp *warp) {
    Worker *worker = warp->block->worker;
    Fiber *fiber = worker->current, *next = next_runnable(warp->block);
    if (next == fiber) return;
    if (next && next->warp->resident == next) switch_stack(&fiber->sp, enter(worker, next));
    else switch_to_worker(worker, NEXT);
}

static bool save_stack(Fiber *to, const Fiber *from) {
    size_t size = from->warp->stack_top - (u8 *)from->sp;
    void *copy = realloc(to->split->stack, size);
    if (copy) to->split->stack = memcpy(copy, from->sp, size);
    return copy;
}

static bool make_resident(Fiber *fiber) {
    Warp *warp = fiber->warp;
    if (warp->resident == fiber) return true;
    if (warp->resident->state != DONE && !save_stack(warp->resident, warp->resident)) return false;
    memcpy(fiber->sp, fiber->split->stack, warp->stack_top - (u8 *)fiber->sp);
    warp->resident = fiber;
    return true;
}

static bool fork_fiber(Block *block, Fiber *parent, u32 lanes) {
    Fiber *child = &block->fibers[block->fiber_count];
    *child = (Fiber){parent->sp, parent->warp, .lanes = parent->warp->alive & ~lanes, .line = parent->line};
    child->position = block->fiber_count++;
    block->unfinished++;
    parent->lanes = lanes;
    child->split = calloc(1, sizeof(SplitState));
    if (!parent->split) parent->split = calloc(1, sizeof(SplitState));
    return child->split && parent->split && save_stack(child, parent);
}

/* Returns twice if the fiber has other lanes: nonzero with `mask` alive, and 0 with the others. */
EXPORT u32 warp_split(Warp *warp, u32 line, u32 mask) {
    Worker *worker = warp->block->worker;
    worker->current->line = line;
    worker->request_lanes = mask;
    if (warp->alive & ~mask) switch_to_worker(worker, FORK);
    return warp->alive & mask;
}

EXPORT void warp_poll(Warp *warp, u32 line, u32 mask) {
    Block *block = warp->block;
    Worker *worker = block->worker;
    warp->fuel = FUEL;
    worker->current->line = line;
    if (worker->launch->may_defer) poll_deferring(worker);
    if (block->number >= worker->run->stop_from) switch_to_worker(worker, STOP);
    if (out_of_time(worker->run)) fail(warp, line, __builtin_ctz(mask), (Fault){.kind = TIMEOUT});
}

void warp_yield(Warp *warp, u32 line, u32 mask) {
    Worker *worker = warp->block->worker;
    warp_poll(warp, line, mask);
    switch_to_worker(worker, worker->launch->fault.kind ? STOP : YIELD);
}

/* Splitting is for ever, so first the other warps get many chances to end the wait. */
EXPORT u32 warp_spin(Warp *warp, u32 line, u32 mask) {
    Worker *worker = warp->block->worker;
    Fiber *fiber = worker->current;
    warp_poll(warp, line, mask);
    if (worker->launch->fault.kind) switch_to_worker(worker, STOP);
    bool stuck = fiber->spin_lanes == mask && (fiber->spin_line == line || fiber->spin_count);
    fiber->spin_count = stuck ? fiber->spin_count + 1 : 0;
    fiber->spin_line = line;
    fiber->spin_lanes = mask;
    if (fiber->spin_count >= SPINS_BEFORE_SPLIT && !warp_split(warp, line, mask)) return 0;
    switch_to_worker(worker, YIELD);
    return 1;
}

/* Programs count long sleeps to time a wait out. In a large grid they would add up. Checked blocks, like
 * those on one core, do not sleep in each other's way. */
EXPORT void warp_sleep(Warp *warp, u32 line, u32 mask, u32 nanoseconds) {
    Worker *worker = warp->block->worker;
    if (worker->run->clusters > (worker->launch->checks ? 1 : worker->launch->workers)) return;
    if (nanoseconds > LONGEST_SLEEP) nanoseconds = LONGEST_SLEEP;
    double until = now() + nanoseconds * 1e-9;
    bool alone = worker->run->clusters * cluster_size(worker->launch) == 1 && warp->block->unfinished == 1;
    if (alone && nanoseconds >= SHORTEST_THREAD_SLEEP) sleep_ns(nanoseconds), warp_yield(warp, line, mask);
    while (now() < until) warp_yield(warp, line, mask);
}

EXPORT void warp_service(Warp *warp, u32 line, u32 mask, u32 which) {
    Worker *worker = warp->block->worker;
    warp_poll(warp, line, mask);
    worker->request_lanes = mask;
    worker->request_service = which;
    switch_to_worker(worker, SERVE);
}

/* Python is called on the thread's own stack, once for each lane. */
static bool serve(Worker *worker, Warp *warp) {
    Fault fault = {.line = worker->current->line};
    u64 *rows = worker->scratch.data;
    EACH_LANE(lane, worker->request_lanes) {
        u64 arguments[8];
        for (u32 n = 0; n < 8; n++) arguments[n] = rows[n * LANES + lane];
        u32 kind = worker->launch->service(worker->request_service, warp, lane, arguments);
        rows[lane] = arguments[0];
        if (kind && !fault.kind) fault.kind = kind, fault.thread = warp->index * LANES + lane;
    }
    if (fault.kind) report(worker, warp->block, &fault);
    return !fault.kind;
}

EXPORT u64 warp_clock(void) { return now() * 1e9; }

/* Blocks */

static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static Block *make_block(Worker *worker) {
    Launch *launch = worker->launch;
    u32 warps = (thread_count(launch) + LANES - 1) / LANES, stacks = launch->waits ? warps : 1;
    size_t sites = round_up(sizeof(Block), 64), shared = round_up(sites + launch->sites * sizeof(Site), 256);
    size_t local = round_up(shared + launch->shared_bytes, 256),
           local_size = (size_t)launch->local_bytes * LANES;
    size_t stack = local + round_up(stacks * local_size, 256);
    size_t stack_size =
        round_up(launch->stack_bytes, 4096) + 9 * 64; /* Off the cache sets of its neighbours. */
    size_t bytes = stack + stacks * stack_size;

    Block *block = worker->spare;
    worker->spare = NULL;
    if (!block || block->bytes < bytes) {
        if (block) release_block(block);
        if (!(block = map_small_pages(bytes))) return NULL;
        block->bytes = bytes;
    }
    u8 *base = (u8 *)block;
    memset(base + sites, 0, launch->sites * sizeof(Site));
    memset(block->barriers, 0, sizeof block->barriers);
    block->worker = worker;
    block->checked = NULL;
    block->warp_count = warps;
    block->open_barriers = block->partly_arrived = block->exchanging = 0;
    for (u32 n = 0; n < stacks; n++) {
        Warp *warp = &block->warps[n];
        *warp = (Warp){launch->params,
                       launch->symbols,
                       base + shared,
                       base + local + n * local_size,
                       (Site *)(base + sites),
                       &worker->scratch,
                       .shared_size = launch->shared_bytes,
                       .reversed = launch->reversed,
                       .fuel = FUEL,
                       .block = block};
        memcpy(warp->nctaid, launch->grid, sizeof warp->nctaid);
        memcpy(warp->ntid, launch->block, sizeof warp->ntid);
        memcpy(warp->cluster_nctaid, launch->cluster, sizeof warp->cluster_nctaid);
        warp->stack_limit = (u64)(base + stack + n * stack_size + launch->stack_margin);
        warp->stack_top = base + stack + (n + 1) * stack_size;
    }
    return block;
}

static void forget_fibers(Block *block) {
    for (u32 n = 0; block->fiber_count > block->warp_count && n < block->fiber_count; n++) {
        if (block->fibers[n].split) free(block->fibers[n].split->stack);
        free(block->fibers[n].split);
    }
    block->fiber_count = 0;
}

void release_block(Block *block) { unmap_pages(block, block->bytes); }

static void split_index(u64 index, const u32 sizes[3], u32 parts[3]) {
    parts[0] = index, parts[1] = parts[2] = 0;
    if (index < sizes[0]) return;
    u64 row = index / sizes[0];
    parts[0] = index - row * sizes[0], parts[1] = row % sizes[1], parts[2] = row / sizes[1];
}

/* `number` counts clusters, in the order in which they start. */
static void begin_block(Block *block, u64 number, u32 rank) {
    Launch *launch = block->worker->launch;
    Run *run = block->worker->run;
    u64 place = number;
    if (launch->stride && !launch->spins)
        place = ((unsigned __int128)number * launch->stride + launch->shift) % run->clusters;
    else if (launch->stride && (number | 15) < run->clusters)
        place ^= launch->shift % 15 + 1; /* Blocks that wait for earlier ones must stay near them. */
    u32 ctaid[3], within[3];
    split_index(place, run->grid, ctaid);
    split_index(rank, launch->cluster, within);
    for (u32 axis = 0; axis < 3; axis++) ctaid[axis] = ctaid[axis] * launch->cluster[axis] + within[axis];
    u32 count = launch->waits ? block->warp_count : 1;
    block->number = number;
    block->fiber_count = block->unfinished = block->turn = count;
    block->live_warps = ~0u >> (MAX_WARPS - count);
    if (launch->shared_bytes) memset(block->warps[0].shared, 0, launch->shared_bytes);
    for (u32 n = 0; n < count; n++) {
        u32 index = launch->waits ? launch->warp_order[n] : 0;
        Warp *warp = &block->warps[index];
        begin_warp(warp, launch, index);
        memcpy(warp->ctaid, ctaid, sizeof ctaid);
        if (block->open_barriers) memset(warp->arrived, 0, sizeof warp->arrived);
        block->fibers[n] = (Fiber){.warp = warp, .lanes = launch->waits ? warp->live : ~0u, .position = n};
        warp->resident = &block->fibers[n];
    }
    if (block->open_barriers) memset(block->barriers, 0, sizeof block->barriers);
    block->open_barriers = block->partly_arrived = 0;
    if (launch->may_defer) defer_for_block(block);
}

enum Progress { FINISHED, SPINNING, STOPPED };

static enum Progress stop(Worker *worker, Block *block, enum FaultKind kind) {
    report(worker, block, &(Fault){.kind = kind});
    return STOPPED;
}

/* Until the block ends, or each of its fibers has had a turn and yielded. */
static enum Progress run_block(Worker *worker, Block *block) {
    Fiber *fiber = NULL;
    for (u32 yields = 0; block->unfinished;) {
        if (!fiber && !(fiber = next_runnable(block))) {
            release_completed(block);
            if (!(fiber = next_runnable(block))) return stop(worker, block, DEADLOCK);
        }
        if (!make_resident(fiber)) return stop(worker, block, CRASH);
        switch_stack(&worker->sp, enter(worker, fiber));
        fiber = worker->current;
        switch (worker->request) {
        case FORK:
            if (!fork_fiber(block, fiber, worker->request_lanes)) return stop(worker, block, CRASH);
            break;
        case SERVE:
            if (!serve(worker, fiber->warp)) return STOPPED;
            break;
        case YIELD:
            release_completed(block);
            if (++yields > block->unfinished) return SPINNING;
            /* fall through */
        case NEXT: fiber = NULL; break;
        default: return STOPPED;
        }
    }
    forget_fibers(block);
    return FINISHED;
}

typedef struct {
    u64 next, end, taken;
} Share;

/* Returns false when the grid has no more for this worker. The clock is read now and then. */
static bool take(Worker *worker, Share *share, bool leader) {
    Run *run = worker->run;
    Launch *launch = worker->launch;
    if (share->next == share->end) {
        share->next = atomic_fetch_add(&run->next_block, run->chunk);
        share->end = share->next + run->chunk;
    }
    if (share->next >= run->clusters || share->next >= run->stop_from) return false;
    if (++share->taken < 16 || share->taken % 16 == 0) {
        if (share->taken > 1 && out_of_time(run)) {
            run->expired = true; /* Not reported yet: a block that is still running has more to say. */
            return false;
        }
        if (leader && launch->optimise_after && now() - run->started > launch->optimise_after) {
            double before = now();
            launch->optimise_after = 0;
            if (launch->timeout) launch->timeout += 1e6; /* Compiling does not count. */
            launch->service(OPTIMISE, NULL, 0, (u64 *)launch);
            if (launch->timeout) launch->timeout += now() - before - 1e6;
        }
    }
    return true;
}

/* Moves blocks from the list `idle`, or new ones, to the front of `resident`. */
static bool begin_cluster(Worker *worker, u64 number, Block **idle, Block **resident) {
    Block *leader = NULL;
    for (u32 rank = 0; rank < cluster_size(worker->launch); rank++) {
        Block *block = *idle ? *idle : make_block(worker);
        if (!block) return false;
        if (*idle) *idle = block->next;
        begin_block(block, number, rank);
        block->leader = leader = rank ? leader : block;
        leader->members[rank] = block;
        block->next = *resident;
        *resident = block;
        resident = &block->next;
        if (worker->launch->checks && !begin_checked_block(block)) return false;
    }
    return true;
}

/* Usually one cluster is resident. More are started while those only spin: they may be waiting for a later one.
 */
void work(Worker *worker, bool leader) {
    Launch *launch = worker->launch;
    Block *resident = NULL, *idle = NULL;
    Share share = {0};
    u32 warps = 0, stalls = 0, size = cluster_size(launch);
    for (bool more = true, stopped = false; !stopped && (more || resident);) {
        bool crowded = warps >= MAX_RESIDENT_WARPS || stalls < SPIN_ROUNDS;
        bool admit = more && (!resident || launch->cooperative || !crowded);
        if (admit && (more = take(worker, &share, leader))) {
            stalls = resident ? SPIN_ROUNDS - 2 : 0;
            if (!begin_cluster(worker, share.next++, &idle, &resident)) {
                stop(worker, NULL, CRASH);
                break;
            }
            warps += resident->warp_count * size;
        } else if (resident && stalls++) {
            sched_yield();
        }
        for (Block **link = &resident, *block; !stopped && (block = *link);) {
            enum Progress progress = run_block(worker, block);
            stopped = progress == STOPPED;
            if (progress == FINISHED && (size == 1 || cluster_finished(block))) {
                *link = block->next;
                block->next = idle;
                idle = block;
                warps -= block->warp_count;
                stalls = 0;
            } else {
                link = &block->next;
            }
            if (admit && more && size == 1) break;
        }
        if (worker->progressed) stalls = worker->progressed = 0;
    }
    for (Block *block, *lists[] = {idle, resident}, **list = lists; list < lists + 2; list++) {
        while ((block = *list)) {
            *list = block->next;
            forget_fibers(block);
            if (worker->spare) release_block(block);
            else worker->spare = block;
        }
    }
}
