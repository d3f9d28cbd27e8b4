/* Full scans: scanning the memory that a launch's pointers do not lead to. A kernel may write it all the
 * same, through an encoded or unaligned pointer or past the end of an allocation.
 *
 * A full scan reads every allocation, so a token bucket limits their rate; small programs never empty
 * it. A kernel's first launch gets one regardless, and so does every launch once a stray write has been seen.
 * A launch with only a partial scan says so in its step, and makes all else stale: what it changed there is
 * found before the memory is next used or freed, and is put down to no launch.
 *
 * Work with a footprint needs none, since it writes nothing else. It only pays for what is stale.
 *
 * No launch is blamed for a change to unreachable memory that the host can write, which may be another thread's.
 */
#include "internal.h"

#define MiB (1ull << 20)

typedef struct {
    uint64_t refill, most; /* bytes for each launch, and saved up */
    uint64_t spent;
} TokenBucket;

static TokenBucket on_a_gpu = {256 * MiB, 2 * MiB * MiB}, on_the_cpu = {64 * MiB, 4096 * MiB},
                   in_host_memory = {1 * MiB, 2048 * MiB};

uint64_t partial_scans;
bool has_stray_writes;
static uint64_t last_partial_call;

static bool try_spend(TokenBucket *bucket, uint64_t cost, bool regardless) {
    bucket->spent -= MIN(bucket->spent, bucket->refill);
    if (bucket->spent + cost > bucket->most) return regardless && cost <= bucket->most;
    bucket->spent += cost;
    return true;
}

typedef bool Filter(const Allocation *allocation);

static bool is_other_private(const Allocation *it) { return is_private(it) && !is_reachable(it); }
static bool is_reachable_private(const Allocation *it) { return is_private(it) && is_reachable(it); }
static bool is_other_stale(const Allocation *it) { return is_other_private(it) && is_stale(it); }
static bool is_other_shared(const Allocation *it) { return it->shared && !is_reachable(it); }
static bool is_unwatched_shared(const Allocation *it) { return it->shared && !it->watched; }

static uint64_t cost_of(Filter *filter) {
    uint64_t cost = 0;
    EACH(each, allocations)
        if (filter(*each)) cost += (*each)->size + COST_OF_AN_ALLOCATION;
    return cost;
}

uint64_t cost_of_private_memory(void) { return cost_of(is_private); }

static void scan_those(Filter *filter, Scan *scan) {
    static PageList list;
    list.count = 0;
    EACH(each, allocations)
        if (filter(*each)) PUSH(list, whole(*each));
    scan_pages(list.items, list.count, scan);
}

static void scan_unreachable(Filter *filter, Scan *before) {
    before->is_unreachable = true;
    scan_those(filter, before);
    before->is_unreachable = false;
}

static bool can_afford_full_scan(bool is_new_kernel, const PageList *footprint) {
    TokenBucket *bucket = session[SESSION_NATIVE] ? &on_a_gpu : &on_the_cpu;
    uint64_t cost = cost_of(footprint ? is_other_stale : is_other_private);
    for (size_t i = 0; footprint && i < footprint->count; i++)
        if (!is_reachable(footprint->items[i].allocation)) cost += footprint->items[i].count * PAGE;
    /* After a partial scan, memory is read before its next use as well as after. That may cost more. */
    bool is_cheaper = cost <= 2 * bucket->refill + cost_of(is_reachable_private);
    return try_spend(bucket, cost, is_new_kernel || has_stray_writes || is_cheaper);
}

/* Follows find_reachable(). `before` is NULL if other work is running. */
FullScan plan_full_scan(bool is_new_kernel, const PageList *footprint, Scan *before) {
    FullScan full_scan = {.private = is_cheap_to_scan_all()};
    if (!before || session[SESSION_SCOPE] != SCOPE_AUTO) return full_scan;
    if (!full_scan.private) {
        /* What a library finds between its launches would pass for its own writes. */
        full_scan.private =
            library_call ? library_call->scans_fully : can_afford_full_scan(is_new_kernel, footprint);
        if (full_scan.private) scan_unreachable(is_other_stale, before);
    }
    uint64_t cost = library_call ? 0 : cost_of(is_other_shared);
    if ((full_scan.shared = cost && try_spend(&in_host_memory, cost, false)))
        scan_unreachable(is_other_shared, before);
    return full_scan;
}

/* What is stale cannot show what a launch changed. The order is always the same, so that the hash kernel's table
 * need not be sent again.
 */
void add_all_private(PageList *list) {
    EACH(each, allocations)
        if (is_private(*each) && !is_stale(*each)) PUSH(*list, whole(*each));
}

void scan_other_shared(uint64_t call) {
    scan_unreachable(is_unwatched_shared, &(Scan){call, .keep = KEEP_IN_BUDGET, .is_input = true});
}

/* The lock is held. */
void scan_before_freeing(uint64_t call, uint64_t address) {
    Allocation *allocation = allocation_at(address);
    if (!allocation || !may_have_strays(allocation) || !is_idle()) return;
    Pages pages = whole(allocation);
    scan_pages(&pages, 1, &(Scan){call, .keep = output_policy(), .is_input = true});
}

static void scan_at_exit(void) {
    if (!recording || !connected || !try_lock()) return;
    if (is_idle())
        scan_those(may_have_strays, &(Scan){last_partial_call, .keep = output_policy(), .is_input = true});
    unlock();
}

void skip_full_scan(uint64_t call) {
    last_partial_call = call;
    if (!partial_scans++ && session[SESSION_SCOPE] == SCOPE_AUTO) atexit(scan_at_exit);
}
