/* Full scans: scanning the memory that a launch's pointers do not lead to. A kernel may write it all the
 * same, through an encoded or unaligned pointer or past the end of an allocation.
 *
 * A full scan reads every allocation, so a token bucket limits their rate; small programs never empty
 * it. A kernel's first launch gets one regardless, and so does every launch once a stray write has been seen.
 * A launch with only a partial scan says so in its step, and makes all else stale: what it changed there is
 * found before the memory is next used or freed, and is put down to no launch.
 *
 * Nor is a change to unreachable memory that the host can write, which may be another thread's.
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

/* A kernel gets at an array only through a texture or a surface, and those are always reachable. */
static bool is_private(const Allocation *it) { return !it->shared && it->kind != MEMORY_ARRAY; }
static bool is_other_private(const Allocation *it) { return is_private(it) && !is_reachable(it); }
static bool is_other_stale(const Allocation *it) { return is_other_private(it) && is_stale(it); }
static bool is_other_shared(const Allocation *it) { return it->shared && !is_reachable(it); }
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

static const PageList *scan_those(Filter *filter, Scan *scan) {
    static PageList list;
    list.count = 0;
    EACH(each, allocations)
        if (filter(*each)) PUSH(list, whole(*each));
    scan_pages(list.items, list.count, scan);
    return &list;
}

static void scan_unreachable(Filter *filter, Scan *before) {
    before->is_unreachable = true;
    scan_those(filter, before);
    before->is_unreachable = false;
}

/* Follows find_reachable(). `before` is NULL if other work is running. */
FullScan plan_full_scan(bool is_new_kernel, Scan *before) {
    FullScan full_scan = {.private = is_cheap_to_scan_all()};
    if (!before || session[SESSION_SCOPE] != SCOPE_AUTO) return full_scan;
    if (!full_scan.private) {
        /* What a library finds between its launches would pass for its own writes. */
        TokenBucket *bucket = session[SESSION_NATIVE] ? &on_a_gpu : &on_the_cpu;
        full_scan.private =
            library_call ? library_call->scans_fully
                         : try_spend(bucket, cost_of(is_other_private), is_new_kernel || has_stray_writes);
        if (full_scan.private) scan_unreachable(is_other_stale, before);
    }
    uint64_t cost = library_call ? 0 : cost_of(is_other_shared);
    if ((full_scan.shared = cost && try_spend(&in_host_memory, cost, false)))
        scan_unreachable(is_other_shared, before);
    return full_scan;
}

/* Adds the allocations that the work changed to `watched`. */
void scan_other_private(Scan *after, PageList *watched) {
    const PageList *scanned = scan_those(is_unwatched_fresh, after);
    EACH(item, *scanned)
        if (item->allocation->changed_at == after->step) PUSH(*watched, *item), has_stray_writes = true;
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
