/* Which accesses happen before which, by PTX's memory model.
 *
 * Vector clocks would have an entry for each of a million threads. So a clock is a node of a graph, which
 * stands for its own accesses and its ancestors', and joining two clocks is one new node. A search goes from
 * the newest ancestor backwards, no further than the time asked about, and the next question takes it up.
 */
#include "checker.h"

#include <stdlib.h>

enum { WHOLE_BLOCK = 1 }; /* Added to a node's first thread, which is otherwise a multiple of 32. */
enum Arrival { COUNTED = 1, ALIGNED = 2 };

static u32 tick(Checker *checker) {
    if (checker->now + 1 < IN_FLIGHT) return ++checker->now;
    checker->checks->exhausted = true;
    return checker->now;
}

static u32 add_node(Checker *checker, u32 a, u32 b, u32 first, u32 lanes, u32 time) {
    if (checker->node_count >= checker->node_room) {
        u64 room = 2 * (u64)checker->node_room + 1024;
        if (room >> 31 || !afford(checker, room / 2 * (sizeof(Node) + sizeof(u32))))
            return checker->checks->exhausted = true, 0;
        Node *nodes = realloc(checker->nodes, room * sizeof(Node));
        u32 *frontier = realloc(checker->frontier, room * sizeof(u32));
        if (nodes) checker->nodes = nodes;
        if (frontier) checker->frontier = frontier;
        if (!nodes || !frontier) return checker->checks->exhausted = true, 0;
        checker->node_room = room;
    }
    checker->nodes[checker->node_count] = (Node){{a, b}, checker->now, time, first, lanes};
    return checker->node_count++;
}

static u32 join(Checker *checker, u32 a, u32 b) {
    if (!a || !b || a == b) return a ? a : b;
    if (a < b) return join(checker, b, a);
    if (checker->nodes[a].parents[0] == b || checker->nodes[a].parents[1] == b) return a;
    __auto_type known = &checker->joins[(a * 31 + b) % JOINS];
    if (known->a != a || known->b != b)
        known->a = a, known->b = b, known->node = add_node(checker, a, b, 0, 0, 0);
    return known->node;
}

/* The search. Its frontier is a heap with the newest node on top. */

static void push(Checker *checker, u32 node) {
    if (!node || checker->nodes[node].search == checker->search) return;
    checker->nodes[node].search = checker->search;
    u32 *heap = checker->frontier, at = checker->frontier_count++;
    for (; at && heap[(at - 1) / 2] < node; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = node;
}

static u32 pop(Checker *checker) {
    u32 *heap = checker->frontier, top = heap[0], count = --checker->frontier_count, at = 0;
    for (u32 child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < heap[count]) break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return top;
}

static u32 *bucket_of(Checker *checker, u32 first) {
    __auto_type bucket = &checker->buckets[(first / LANES * 2 + first % 2) % BUCKETS];
    if (bucket->search != checker->search) bucket->search = checker->search, bucket->node = 0;
    return &bucket->node;
}

INLINE bool covers(const Node *node, u32 first, u32 lanes, u32 time) {
    return node->first == first && !(lanes & ~node->lanes) && time <= node->time;
}

static bool was_visited(Checker *checker, u32 first, u32 lanes, u32 time) {
    for (u32 n = *bucket_of(checker, first); n; n = checker->nodes[n].next)
        if (covers(&checker->nodes[n], first, lanes, time)) return true;
    return false;
}

bool is_known(Checker *checker, u32 root, Stamp stamp) {
    if (!root || checker->nodes[root].made <= stamp.time) return false;
    if (checker->root != root) {
        checker->root = root, checker->search++, checker->frontier_count = 0;
        push(checker, root);
    }
    u32 warp = stamp.thread & -LANES, lane = 1u << stamp.thread % LANES, time = stamp.time + 1;
    u32 block = stamp.thread - stamp.thread % checker->threads + WHOLE_BLOCK;
    if (was_visited(checker, block, lane, time) || was_visited(checker, warp, lane, time)) return true;
    while (checker->frontier_count && checker->nodes[checker->frontier[0]].made >= time) {
        u32 number = pop(checker);
        Node *node = &checker->nodes[number];
        push(checker, node->parents[0]), push(checker, node->parents[1]);
        if (!node->lanes || was_visited(checker, node->first, node->lanes, node->time)) continue;
        u32 *bucket = bucket_of(checker, node->first);
        node->next = *bucket, *bucket = number;
        if (covers(node, block, lane, time) || covers(node, warp, lane, time)) return true;
    }
    return false;
}

/* Clocks */

/* All that happens before this moment of these lanes. */
static u32 snapshot(Checker *checker, BlockState *block, WarpState *warp, u32 lanes) {
    u32 first = block->first + (warp - block->warps) * LANES, known = 0;
    if (!block->node) block->node = add_node(checker, 0, 0, block->first + WHOLE_BLOCK, ~0u, block->synced);
    if (!warp->node) warp->node = add_node(checker, block->node, 0, first, ~0u, warp->synced.all);
    EACH_LANE(lane, lanes) {
        known = join(checker, known, warp->clocks[lane][KNOWN]);
        const u32 *times = warp->synced.pairs[lane];
        for (u32 rest = warp->synced.partial ? ~lanes : 0, same; rest; rest &= ~same) {
            u32 time = times[__builtin_ctz(rest)];
            same = 0;
            EACH_LANE(other, rest) same |= (u32)(times[other] == time) << other;
            if (time > warp->synced.all && time > block->synced)
                known = add_node(checker, known, 0, first, same, time);
        }
    }
    return add_node(checker, known, warp->node, first, lanes, tick(checker));
}

static void learn(Checker *checker, WarpState *warp, u32 lane, enum Clock clock, u32 node) {
    if (!node) return;
    warp->clocks[lane][clock] = join(checker, warp->clocks[lane][clock], node);
    warp->has_clocks = warp->changed = true;
}

/* Threads that synchronise pool their clocks. So one thread may signal what others have fenced. */
static void pool_clocks(Checker *checker, WarpState *warps, u32 count, u32 lanes) {
    u32 pooled[CLOCKS] = {0};
    for (u32 clock = 0; clock < CLOCKS; clock++) {
        u32 last = 0;
        for (WarpState *warp = warps; warp < warps + count; warp++)
            EACH_LANE(lane, warp->has_clocks ? lanes : 0)
                if (warp->clocks[lane][clock] != last)
                    pooled[clock] = join(checker, pooled[clock], last = warp->clocks[lane][clock]);
    }
    for (WarpState *warp = warps; warp < warps + count; warp++) {
        EACH_LANE(lane, lanes)
            for (u32 clock = 0; clock < CLOCKS; clock++) warp->clocks[lane][clock] = pooled[clock];
        warp->has_clocks = true;
    }
}

EXPORT void warp_check_fence(Warp *warp, u32 line, u32 mask, u32 flags) {
    Checker *checker = checker_of(warp);
    WarpState *state = state_of(warp);
    EACH_LANE(lane, mask) {
        u32 *clocks = state->clocks[lane];
        if (flags & ACQUIRES) learn(checker, state, lane, KNOWN, clocks[SEEN_NARROW]);
        if (flags & ACQUIRES && !(flags & NARROW)) learn(checker, state, lane, KNOWN, clocks[SEEN_WIDE]);
        if (!(flags & RELEASES)) continue;
        clocks[RELEASED_NARROW] = snapshot(checker, warp->block->checked, state, 1u << lane);
        if (!(flags & NARROW)) clocks[RELEASED_WIDE] = clocks[RELEASED_NARROW];
        state->has_clocks = state->changed = true;
    }
}

/* An mbarrier gathers its arrivals in `narrow`, and shows them in `wide` when the phase is complete. */
void release_to_mbarrier(Warp *warp, u32 lane, Signal *signal) {
    Checker *checker = checker_of(warp);
    u32 own = snapshot(checker, warp->block->checked, state_of(warp), 1u << lane);
    signal->narrow = join(checker, signal->narrow, own);
}

void complete_phase(Signal *signal) { signal->wide = signal->narrow; }

/* A strong access takes what was released at its location, or leaves there what its thread has released. */
void pass_signal(Touch *touch, Signal *signal) {
    Checker *checker = touch->checker;
    WarpState *warp = touch->warp;
    u32 flags = touch->flags, lane = touch->lane, *clocks = warp->clocks[lane];
    if (flags & MBARRIER) {
        if (flags & WRITES || !signal->wide || signal->wide == warp->last_seen[lane]) return;
        learn(checker, warp, lane, KNOWN, warp->last_seen[lane] = signal->wide);
        return;
    }
    u32 narrow = signal->narrow_block == touch->block->serial ? signal->narrow : 0;
    if (flags & WRITES && !(flags & ATOMIC)) {
        signal->wide = signal->narrow = narrow = 0;
    } else {
        learn(checker, warp, lane, flags & ACQUIRES ? KNOWN : SEEN_NARROW, narrow);
        if (!(flags & NARROW)) learn(checker, warp, lane, flags & ACQUIRES ? KNOWN : SEEN_WIDE, signal->wide);
    }
    if (!(flags & WRITES)) return;
    u32 own = flags & RELEASES ? snapshot(checker, touch->block, warp, 1u << lane) : 0;
    if (!own && !clocks[RELEASED_NARROW]) return;
    signal->narrow = join(checker, narrow, own ? own : clocks[RELEASED_NARROW]);
    signal->narrow_block = touch->block->serial;
    if (!(flags & NARROW)) signal->wide = join(checker, signal->wide, own ? own : clocks[RELEASED_WIDE]);
}

/* Warps */

static void order_lanes(LaneOrder *order, u32 lanes, u32 time) {
    if (lanes == ~0u) {
        order->all = time, order->partial = false;
        return;
    }
    u32 times[LANES] = {0};
    EACH_LANE(lane, order->partial ? lanes : 0)
        for (u32 n = 0; n < LANES; n++)
            times[n] = order->pairs[lane][n] > times[n] ? order->pairs[lane][n] : times[n];
    EACH_LANE(lane, lanes) times[lane] = time;
    EACH_LANE(lane, lanes) __builtin_memcpy(order->pairs[lane], times, sizeof times);
    order->partial = true;
}

/* Each lane's members are in the scratch's first row. `present` has the lanes that came, from any fiber. */
EXPORT void warp_check_meet(Warp *warp, u32 line, u32 mask, u32 present, u32 orders_memory, u32 has_mask) {
    Checker *checker = checker_of(warp);
    WarpState *state = state_of(warp);
    const u32 *members = (u32 *)warp->scratch->data;
    u32 rest = mask & ~state->excused, time = tick(checker);
    u32 in_all = ~0u;
    for (u32 lane = 0; lane < LANES; lane++) in_all &= members[lane];
    state->excused &= ~mask;
    EACH_LANE(lane, mask & ~in_all)
        if (!(members[lane] >> lane & 1))
            add_report(checker, (Report){members[lane], .problem = NOT_A_MEMBER,
                                         .here = stamp_of(warp, lane, line, 0)});
    while (rest) {
        u32 lane = __builtin_ctz(rest), group = members[lane] == ~0u ? ~0u : members[lane] & present;
        EACH_LANE(absent, has_mask ? members[lane] & ~present & state->left : 0) {
            Stamp last = stamp_of(warp, absent, state->last_line[absent], 0);
            add_report(
                checker,
                (Report){.problem = MEMBER_LEFT, .here = stamp_of(warp, lane, line, 0), .there = last});
        }
        rest &= ~(group | 1u << lane);
        state->excused |= group & present & ~mask;
        order_lanes(&state->met, group, time);
        if (!orders_memory) continue;
        order_lanes(&state->synced, group, time);
        if (group == ~0u) state->node = 0;
        if (state->changed) pool_clocks(checker, state, 1, group);
    }
}

/* Blocks */

EXPORT void warp_check_barrier(Warp *warp, u32 line, u32 mask, u32 number, u32 how) {
    Checker *checker = checker_of(warp);
    BlockState *block = warp->block->checked;
    Stamp here = stamp_of(warp, __builtin_ctz(mask), line, 0);
    if (how & COUNTED) {
        block->counted |= 1u << number;
        block->arrived[number] =
            join(checker, block->arrived[number], snapshot(checker, block, state_of(warp), mask));
    } else if (how & ALIGNED && !block->first_arrival.time) {
        block->first_arrival = here;
    } else if (how & ALIGNED && block->first_arrival.site != here.site) {
        add_report(checker, (Report){.problem = OTHER_BARRIER, .here = here, .there = block->first_arrival});
    }
}

EXPORT void warp_check_exit(Warp *warp, u32 line, u32 mask) {
    WarpState *state = state_of(warp);
    state->left |= mask;
    for (u32 lane = 0; lane < LANES; lane++)
        state->last_line[lane] = mask >> lane & 1 ? line : state->last_line[lane];
}

/* Threads that have ended are not waited for. Whether they went round the barrier, their last store and their
 * last line tell. */
static void note_absent(Checker *checker, Block *block) {
    BlockState *state = block->checked;
    for (u32 n = 0; state->first_arrival.time && n < block->warp_count; n++) {
        WarpState *warp = &state->warps[n];
        EACH_LANE(lane, warp->stored & ~block->warps[n].live) {
            Stamp store = {1, state->first + n * LANES + lane, warp->last_store[lane] << LINE_SHIFT | WRITES};
            u32 problem = block->warps[n].live ? SKIPPED_BY_LANES : SKIPPED_BY_WARP;
            add_report(checker, (Report){.problem = problem, .here = state->first_arrival, .there = store});
        }
        EACH_LANE(lane, warp->left) {
            Stamp last = {1, state->first + n * LANES + lane, warp->last_line[lane] << LINE_SHIFT};
            add_report(checker, (Report){.problem = LEFT_LATER, .here = state->first_arrival, .there = last});
        }
        warp->stored = warp->left = 0;
    }
    state->first_arrival.time = 0;
}

/* Called while those that wait are still at the barrier. */
void pass_barrier(Block *block, u32 number) {
    Checker *checker = checker_of(block->warps);
    BlockState *state = block->checked;
    if (state->counted >> number & 1) {
        for (Fiber *fiber = block->fibers; fiber < block->fibers + block->fiber_count; fiber++)
            if (fiber->state == AT_BARRIER && fiber->barrier == number &&
                block->barriers[number].warps >> fiber->warp->index & 1)
                EACH_LANE(lane, fiber->lanes)
                    learn(checker, state_of(fiber->warp), lane, KNOWN, state->arrived[number]);
        state->counted &= ~(1u << number), state->arrived[number] = 0;
        return;
    }
    note_absent(checker, block);
    forget_shared_log(state);
    state->global.logged = 0;
    state->synced = tick(checker), state->node = 0;
    bool changed = false;
    for (WarpState *warp = state->warps; warp < state->warps + block->warp_count; warp++)
        changed |= warp->changed, warp->changed = false, warp->node = 0;
    if (changed) pool_clocks(checker, state->warps, block->warp_count, ~0u);
}

/* Clusters */

EXPORT void warp_check_cluster(Warp *warp, u32 line, u32 mask, u32 has_waited) {
    Checker *checker = checker_of(warp);
    BlockState *leader = warp->block->leader->checked;
    if (has_waited) {
        EACH_LANE(lane, mask) learn(checker, state_of(warp), lane, KNOWN, leader->cluster_passed);
        return;
    }
    u32 own = snapshot(checker, warp->block->checked, state_of(warp), mask);
    leader->cluster_arrived = join(checker, leader->cluster_arrived, own);
}

void pass_cluster_barrier(Block *leader) {
    leader->checked->cluster_passed = leader->checked->cluster_arrived;
}
