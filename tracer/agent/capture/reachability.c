/* Which allocations to scan around a kernel.
 *
 * While there is little device memory, all of it is. Beyond that, we take what the parameters point into, the
 * module's variables and what textures stand on, and then whatever those hold pointers into: each changed
 * page is searched for pointers as it is scanned. Memory that the host can write is only ever taken in that
 * way, or another thread's stores to it would be put down to the kernel. full_scan.c sees to the rest.
 */
#include "internal.h"

enum { CHEAP_ON_A_GPU = 128 << 20, CHEAP_ON_THE_CPU = 16 << 20, LOW_ADDRESSES = 1 << 8 };

Window pointer_windows[2];

static PageList *worklist;
static uint64_t visit;
static bool found_data; /* in what was scratch space */

static Window window_over(size_t first, size_t end) {
    if (first >= end) return (Window){0x80000001, 0}; /* no address has this upper half */
    const Allocation *last = allocations.items[end - 1];
    uint32_t low = allocations.items[first]->address >> 32;
    return (Window){low, ((last->address + last->size) >> 32) - low};
}

/* Stream-ordered memory lies far below the rest, and small integers would fall in a window over both. */
void set_pointer_windows(void) {
    size_t low_end = allocation_index((uint64_t)LOW_ADDRESSES << 32), high = low_end;
    while (high < allocations.count && allocations.items[high]->kind == MEMORY_ARRAY) high++;
    pointer_windows[0] = window_over(0, low_end);
    pointer_windows[1] = window_over(high, allocations.count);
}

static void add_pointee(Allocation *allocation, const Allocation *target, uint64_t address) {
    Words *pointees = &allocation->pointees;
    size_t low = 0, high = pointees->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (pointees->items[middle] < target->address) low = middle + 1;
        else high = middle;
    }
    if (low == pointees->count || pointees->items[low] - target->address >= target->size)
        INSERT(*pointees, low, address);
}

void find_pointers(Allocation *allocation, const uint8_t *bytes, size_t size) {
    const Allocation *last = allocation;
    Window first = pointer_windows[0], second = pointer_windows[1];
    for (size_t at = -allocation->address % 8; at + 8 <= size; at += 8) {
        uint64_t word;
        memcpy(&word, bytes + at, 8);
        uint32_t high = word >> 32;
        if ((high - first.low > first.range && high - second.low > second.range) || !word) continue;
        const Allocation *target = word - last->address < last->size ? NULL : allocation_at(word);
        if (target && target != allocation) add_pointee(allocation, last = target, word);
    }
}

bool is_reachable(const Allocation *allocation) { return allocation->visit == visit; }

static void take(Allocation *allocation) {
    if (!allocation || allocation->visit == visit) return;
    allocation->visit = visit;
    PUSH(*worklist, whole(allocation));
}

/* Scratch space that the program's own work is pointed at has become data, and must be stored after all. */
static void take_at(uint64_t address) {
    Allocation *allocation = allocation_at(address);
    if (allocation && allocation->is_scratch && !library_call)
        allocation->is_scratch = false, allocation->holds_data = found_data = true;
    take(allocation);
}

bool is_cheap_to_scan_all(void) {
    if (session[SESSION_SCOPE] != SCOPE_AUTO) return session[SESSION_SCOPE] == SCOPE_ALL;
    uint64_t cost = 0, most = session[SESSION_NATIVE] ? CHEAP_ON_A_GPU : CHEAP_ON_THE_CPU;
    EACH(each, allocations)
        if (!(*each)->shared && (cost += (*each)->size + COST_OF_AN_ALLOCATION) > most) return false;
    return true;
}

/* Lists what is reachable from these words, and says whether that is every allocation. If `before` is given,
 * whatever may differ from the trace is scanned on the way.
 */
bool find_reachable(const void *words, size_t size, const Module *module, bool everything, Scan *before,
                    PageList *reachable) {
    static PageList stale;
    worklist = reachable, reachable->count = 0, found_data = false, visit++;
    everything = everything || is_cheap_to_scan_all();
    bool shared_too = session[SESSION_SCOPE] == SCOPE_ALL;
    if (everything || (module && module->has_variables))
        EACH(each, allocations)
            if ((everything && (shared_too || !(*each)->shared)) || (module && (*each)->module == module))
                take(*each);
    EACH(texture, textures) take_at(texture->address);
    for (size_t at = 0; at + 8 <= size; at += 4) { /* a pointer may be split over two 32-bit fields */
        uint64_t word;
        memcpy(&word, (const uint8_t *)words + at, 8);
        if (allocation_at(word)) take_at(word);
        else take(allocation_at(word - 1));
    }
    for (size_t done = 0; done < reachable->count;) {
        size_t end = reachable->count;
        stale.count = 0;
        for (size_t i = done; before && i < end; i++) {
            Allocation *allocation = reachable->items[i].allocation;
            if (allocation->lacks_contents && !allocation->is_scratch) forget_contents(allocation);
            if (is_stale(allocation)) PUSH(stale, reachable->items[i]);
        }
        if (before) scan_pages(stale.items, stale.count, before);
        for (; done < end; done++) {
            const Allocation *allocation = reachable->items[done].allocation;
            EACH(pointee, allocation->pointees) take_at(*pointee);
            if (allocation->mapped)
                take_at(allocation->address - 1), take_at(allocation->address + allocation->size);
        }
    }
    if (found_data) return find_reachable(words, size, module, everything, before, reachable);
    return reachable->count == allocations.count;
}
