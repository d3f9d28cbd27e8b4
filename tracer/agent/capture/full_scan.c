/* Sweeps: examining the memory that a launch's pointers do not lead to. A kernel may write it all the same,
 * through an encoded or unaligned pointer or past the end of an allocation.
 *
 * A sweep reads every allocation, so each launch earns credit for a part of one, and small programs never run
 * out. A kernel's first launch is swept regardless, and so is every launch once a stray write has been seen.
 * A launch that is not swept says so in its step, and makes all else stale: what it changed there is found
 * before the memory is next used or freed, and is put down to no launch.
 *
 * Nor is a change to unreached memory that the host can write, which may be another thread's.
 */
#include "internal.h"

#define MiB (1ul << 20)

typedef struct {
    uint64_t earned, most; /* bytes for each launch, and saved up */
    uint64_t spent;
} Credit;

static Credit on_a_gpu = {256 * MiB, 2 * MiB * MiB}, on_the_cpu = {64 * MiB, 4096 * MiB},
              in_host_memory = {1 * MiB, 2048 * MiB};

uint64_t unswept_launches;
bool has_stray_writes;
static uint64_t last_unswept_call;

static bool pay(Credit *credit, uint64_t cost, bool regardless) {
    credit->spent -= MIN(credit->spent, credit->earned);
    if (credit->spent + cost > credit->most) return regardless && cost <= credit->most;
    credit->spent += cost;
    return true;
}

typedef bool Filter(const Allocation *allocation);

/* A kernel gets at an array only through a texture or a surface, and those are always reached. */
static bool is_private(const Allocation *it) { return !it->shared && it->kind != MEMORY_ARRAY; }
static bool is_unreached_private(const Allocation *it) { return is_private(it) && !is_reached(it); }
static bool is_unreached_stale(const Allocation *it) { return is_unreached_private(it) && is_stale(it); }
static bool is_unreached_shared(const Allocation *it) { return it->shared && !is_reached(it); }
static bool is_unwatched_shared(const Allocation *it) { return it->shared && !it->watched; }
static bool is_unwatched_fresh(const Allocation *it) {
    return is_private(it) && !it->watched && !is_stale(it);
}

static uint64_t cost_of(Filter *filter) {
    uint64_t cost = 0;
    EACH(each, allocations)
        if (filter(*each)) cost += (*each)->size + COST_OF_AN_ALLOCATION;
    return cost;
}

static const PageList *examine_those(Filter *filter, Finding *finding) {
    static PageList list;
    list.count = 0;
    EACH(each, allocations)
        if (filter(*each)) PUSH(list, whole(*each));
    examine(list.items, list.count, finding);
    return &list;
}

static void examine_unreached(Filter *filter, Finding *before) {
    before->is_unreached = true;
    examine_those(filter, before);
    before->is_unreached = false;
}

/* Follows find_reach(). `before` is NULL if other work is running. */
Sweep plan_sweep(bool is_new_kernel, Finding *before) {
    Sweep sweep = {.private = is_cheap_to_take_all()};
    if (!before || session[SESSION_SCOPE] != SCOPE_AUTO) return sweep;
    if (!sweep.private) {
        /* What a library finds between its launches would pass for its own writes. */
        Credit *credit = session[SESSION_NATIVE] ? &on_a_gpu : &on_the_cpu;
        sweep.private = library_call ? library_call->sweeps
                                       : pay(credit, cost_of(is_unreached_private),
                                             is_new_kernel || has_stray_writes);
        if (sweep.private) examine_unreached(is_unreached_stale, before);
    }
    uint64_t cost = library_call ? 0 : cost_of(is_unreached_shared);
    if ((sweep.shared = cost && pay(&in_host_memory, cost, false)))
        examine_unreached(is_unreached_shared, before);
    return sweep;
}

/* Adds the allocations that the work changed to `watched`. */
void sweep_private(Finding *after, PageList *watched) {
    const PageList *swept = examine_those(is_unwatched_fresh, after);
    EACH(item, *swept)
        if (item->allocation->changed_at == after->step) PUSH(*watched, *item), has_stray_writes = true;
}

void sweep_shared(uint64_t call) {
    examine_unreached(is_unwatched_shared, &(Finding){call, .keep = KEEP_IN_BUDGET, .is_input = true});
}

/* The lock is held. */
void sweep_before_freeing(uint64_t call, uint64_t address) {
    Allocation *allocation = allocation_at(address);
    if (!allocation || !may_have_strays(allocation) || !is_idle()) return;
    Pages pages = whole(allocation);
    examine(&pages, 1, &(Finding){call, .keep = output_policy(), .is_input = true});
}

static void sweep_at_exit(void) {
    if (!recording || !connected || !try_lock()) return;
    if (is_idle())
        examine_those(may_have_strays,
                      &(Finding){last_unswept_call, .keep = output_policy(), .is_input = true});
    unlock();
}

void skip_sweep(uint64_t call) {
    last_unswept_call = call;
    if (!unswept_launches++ && session[SESSION_SCOPE] == SCOPE_AUTO) atexit(sweep_at_exit);
}
