/* Barriers, and the exchange of values between the fibers of a split warp. */
#include "runtime.h"

#include <string.h>

enum { ARRIVE_ONLY = 16 };

/* As on the hardware, a barrier counts whole warps, and never waits for threads that have exited. */
static bool is_complete(const Block *block, const Barrier *barrier) {
    bool all_came = !(block->live_warps & ~barrier->warps);
    if (!barrier->threads) return all_came;
    return barrier->count * LANES >= barrier->threads ||
           (all_came && block->warp_count * LANES >= barrier->threads);
}

static void try_release(Block *block, u32 number) {
    Barrier *barrier = &block->barriers[number];
    if (!barrier->count || !is_complete(block, barrier)) return;
    if (block->checked) pass_barrier(block, number);
    for (Fiber *fiber = block->fibers; fiber < block->fibers + block->fiber_count; fiber++) {
        if (fiber->state == AT_BARRIER && fiber->barrier == number &&
            barrier->warps >> fiber->warp->index & 1) {
            fiber->state = RUNNABLE;
            fiber->result = barrier->votes;
        }
    }
    *barrier = (Barrier){0};
    block->phase++;
    if (!(block->partly_arrived >> number & 1)) block->open_barriers &= ~(1u << number);
}

static bool count_if_whole(Warp *warp, u32 number) {
    if (warp->live & ~warp->arrived[number]) return false;
    Barrier *barrier = &warp->block->barriers[number];
    warp->arrived[number] = 0;
    barrier->warps |= 1u << warp->index;
    barrier->count++;
    return true;
}

EXPORT u32 warp_barrier(Warp *warp, u32 line, u32 mask, u32 which, u32 threads, u32 votes) {
    Block *block = warp->block;
    Fiber *fiber = block->worker->current;
    u32 number = which % BARRIERS;
    Barrier *barrier = &block->barriers[number];
    block->open_barriers |= 1u << number;
    barrier->threads = threads;
    barrier->votes += __builtin_popcount(votes);
    warp->arrived[number] |= mask;
    if (!(which & ARRIVE_ONLY)) {
        fiber->state = AT_BARRIER;
        fiber->barrier = number;
        fiber->line = line;
        fiber->spin_count = 0;
    }
    if (count_if_whole(warp, number)) try_release(block, number);
    else block->partly_arrived |= 1u << number;
    if (fiber->state != RUNNABLE) park(warp);
    warp->after_barrier = !block->worker->launch->stride; /* Other schedules are there to show races. */
    return fiber->result;
}

/* `__syncthreads()`. Usually the whole warp has come and the next one is ready, and this ends in a jump. */
EXPORT void warp_sync(Warp *warp, u32 line, u32 mask) {
    Block *block = warp->block;
    Worker *worker = block->worker;
    Fiber *fiber = worker->current, *next = fiber + 1;
    Barrier *barrier = &block->barriers[0];
    u32 warps = barrier->warps | 1u << warp->index;
    bool usual = mask == warp->live && block->fiber_count == block->warp_count && !block->partly_arrived &&
                 block->live_warps & ~warps && !barrier->threads;
    if (!usual || fiber->position + 1 == block->fiber_count || next->state != RUNNABLE || !next->sp) {
        warp_barrier(warp, line, mask, 0, 0, 0);
        return;
    }
    block->open_barriers |= 1;
    barrier->warps = warps, barrier->count++;
    fiber->state = AT_BARRIER, fiber->barrier = fiber->spin_count = 0, fiber->line = line;
    warp->after_barrier = !worker->launch->stride;
    worker->current = next;
    block->turn = next->position;
    switch_stack(&fiber->sp, next->sp);
}

EXPORT void warp_delay_store(Warp *warp, u32 line) {
    warp->block->worker->current->line = line;
    warp->after_barrier = false;
    park(warp);
}

/* The exchange takes in every fiber that a member needs, and ends when none of their lanes is missing. */
static void try_exchange(Block *block, Fiber *first) {
    Warp *warp = first->warp;
    Fiber *end = block->fibers + block->fiber_count;
    u32 present = first->offered, needed = first->needed, before;
    do {
        before = present;
        for (Fiber *fiber = block->fibers; fiber < end; fiber++)
            if (fiber->warp == warp && fiber->state == AT_EXCHANGE && fiber->offered & needed)
                present |= fiber->offered, needed |= fiber->needed;
    } while (present != before);
    if (needed & warp->live & ~present) return;

    u32 values[LANES] = {0};
    for (Fiber *fiber = block->fibers; fiber < end; fiber++)
        if (fiber->warp == warp && fiber->state == AT_EXCHANGE && fiber->offered & present)
            EACH_LANE(lane, fiber->offered) values[lane] = fiber->split->values[lane];
    for (Fiber *fiber = block->fibers; fiber < end; fiber++) {
        if (fiber->warp == warp && fiber->state == AT_EXCHANGE && fiber->offered & present) {
            EACH_LANE(lane, present) fiber->split->values[lane] = values[lane];
            fiber->state = RUNNABLE;
            fiber->result = present;
            block->exchanging--;
        }
    }
}

/* Only a warp that has split gets here. The values go in and out by the scratch's first row. */
EXPORT u32 warp_exchange(Warp *warp, u32 line, u32 mask, u32 needed) {
    Block *block = warp->block;
    Fiber *fiber = block->worker->current;
    if (!fiber->split) return mask;
    memcpy(fiber->split->values, warp->scratch->data, sizeof fiber->split->values);
    fiber->state = AT_EXCHANGE;
    fiber->line = line;
    fiber->offered = mask;
    fiber->needed = needed;
    block->exchanging++;
    try_exchange(block, fiber);
    if (fiber->state != RUNNABLE) park(warp);
    memcpy(warp->scratch->data, fiber->split->values, sizeof fiber->split->values);
    return fiber->result;
}

void release_completed(Block *block) {
    EACH_LANE(number, block->open_barriers) {
        for (u32 n = 0; block->partly_arrived >> number & 1 && n < block->warp_count; n++)
            if (block->warps[n].arrived[number]) count_if_whole(&block->warps[n], number);
        try_release(block, number);
    }
    for (u32 n = 0; block->exchanging && n < block->fiber_count; n++)
        if (block->fibers[n].state == AT_EXCHANGE) try_exchange(block, &block->fibers[n]);
}
