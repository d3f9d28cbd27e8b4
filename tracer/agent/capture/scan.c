/* Finding the pages that differ from what the trace has, and sending their hashes and contents. */
#include "pages.h"

#include "internal.h"

#define BATCH (STAGING_BYTES / PAGE)
enum { LONGEST_RUN = 1 << 16, REMEMBERED = 1 << 20, COPY_BLOCK = 256 };

uint64_t generation = 1;

/* How many more bytes to store of memory that no pointer has led to. It is seldom read, and can be large. */
static int64_t unreachable_budget = 256 << 20;

static uint64_t *sent; /* the hashes whose contents the recorder has, as far as we remember */
static uint8_t *outgoing;
static Pages run; /* changed pages that are not yet announced */

VECTORISED static uint64_t hash_words(const uint64_t *words, size_t count) {
    uint64_t sum = 0, key = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t x = words[i] ^ (key += 0xC2B2AE3D27D4EB4F);
        x = (x ^ x >> 32) * 0xBF58476D1CE4E5B9;
        x = (x ^ x >> 32) * 0x94D049BB133111EB;
        sum += x ^ x >> 32;
    }
    return sum;
}

uint64_t hash_page(const uint8_t *page, size_t size) {
    if (size % 8 == 0 && (uintptr_t)page % 8 == 0) return size + hash_words((const uint64_t *)page, size / 8);
    uint64_t words[PAGE / 8];
    words[(size - 1) / 8] = 0;
    memcpy(words, page, size);
    return size + hash_words(words, (size + 7) / 8);
}

static size_t bytes_in(Pages pages) {
    return MIN(pages.count * PAGE, pages.allocation->size - pages.first * PAGE);
}

static void end_run(const Scan *scan) {
    if (!run.count) return;
    const uint64_t *hashes = run.allocation->hashes + run.first;
    bool alike = !memcmp(hashes, hashes + 1, 8 * (run.count - 1));
    emit(EVENT_WRITE, WORDS(scan->step, run.allocation->id, run.first, run.count), hashes,
         alike ? 8 : 8 * run.count);
    run.count = 0;
}

static void record_change(Allocation *allocation, uint64_t page, uint64_t hash, Scan *scan) {
    if (!scan->step) emit(EVENT_STEP, WORDS(scan->step = new_step(), scan->call, STEP_FOUND), NULL, 0);
    if (run.allocation != allocation || run.first + run.count != page || run.count == LONGEST_RUN)
        end_run(scan);
    if (!run.count++) run.allocation = allocation, run.first = page;
    allocation->hashes[page] = hash;
    allocation->changed_at = scan->step;
    scan->host_changed |= allocation->shared;
    if (scan->is_input && may_have_strays(allocation) && !scan->is_stray) {
        scan->is_stray = has_stray_writes = true;
        emit(EVENT_STRAY, WORDS(scan->step, scan->call), NULL, 0);
    }
}

/* So that the next scan sends all of it. */
void forget_contents(Allocation *allocation) {
    memset(allocation->hashes, 0, 8 * PAGES_IN(allocation->size));
    release_hashes(allocation);
    allocation->scanned_in = allocation->lacks_contents = 0;
}

static bool is_kept(Allocation *allocation, const Scan *scan) {
    if (scan->is_unreachable && unreachable_budget <= 0) return !(allocation->lacks_contents = true);
    bool from_host = scan->is_input && (allocation->shared || allocation->kind == MEMORY_GLOBAL);
    return from_host || scan->keep == KEEP_ALWAYS ||
           (scan->keep == KEEP_IN_BUDGET && session[SESSION_BUDGET] > 0);
}

static void spend(size_t bytes, const Scan *scan) {
    int64_t left = __atomic_sub_fetch(&session[SESSION_BUDGET], bytes, __ATOMIC_RELAXED);
    if (left <= 0 && left + (int64_t)bytes > 0)
        note("the budget was spent at call %" PRIu64 ": from there on, outputs have hashes and no contents",
             scan->call);
}

static int read_pages(Pages pages, uint8_t *into) {
    const Allocation *allocation = pages.allocation;
    uint64_t address = allocation->address + pages.first * PAGE;
    size_t size = bytes_in(pages);
    if (allocation->kind == MEMORY_PINNED) {
        bool gone = allocation->registered && !is_mapped(address, size);
        if (gone) memset(into, 0, size);
        else memcpy(into, (void *)address, size);
        return 0;
    }
    const Context *context = allocation->context;
    if (!allocation->of_graph || !context->copy_kernel) return read_back(context, into, address, size);
    /* The driver refuses to copy a graph's memory once it has been told of the node that frees it. */
    void *parameters[] = {&into, &address, &size};
    int status = CU(cuLaunchKernel, context->copy_kernel, (size + COPY_BLOCK - 1) / COPY_BLOCK, 1, 1,
                    COPY_BLOCK, 1, 1, 0, context->stream, parameters, NULL);
    return status ? status : CU(cuStreamSynchronize, context->stream);
}

/* `contents` are NULL if the pages are still on the device, and `pointers` then says which may hold any. */
static void compare_batch(Pages pages, const uint64_t *hashes, const uint8_t *contents, const bool *pointers,
                          Scan *scan) {
    Allocation *allocation = pages.allocation;
    const uint64_t *known = allocation->hashes + pages.first;
    if (!memcmp(known, hashes, 8 * pages.count)) return;
    bool keep = is_kept(allocation, scan), follow = allocation->kind != MEMORY_ARRAY;
    size_t low = 0, high = pages.count;
    if (!contents) { /* read just the stretch that we need */
        low = high, high = 0;
        for (size_t i = 0; i < pages.count; i++)
            if (known[i] != hashes[i] && (pointers[i] || (keep && sent[hashes[i] % REMEMBERED] != hashes[i])))
                low = MIN(low, i), high = i + 1;
        contents = allocation->context->staging;
        Pages needed = {allocation, pages.first + low, high - low};
        if (low < high && (scan->status = read_pages(needed, (uint8_t *)contents + low * PAGE))) return;
    }
    uint64_t fresh[BATCH];
    uint8_t *out = outgoing + 8 * BATCH;
    size_t count = 0, bytes = 0;
    for (size_t i = 0; i < pages.count; i++) {
        uint64_t hash = hashes[i];
        if (known[i] == hash) continue;
        if (low <= i && i < high) {
            const uint8_t *page = contents + i * PAGE;
            size_t size = bytes_in((Pages){allocation, pages.first + i, 1});
            if (pointers && allocation->shared) hash = hash_page(page, size); /* it may have changed since */
            if (follow && (!pointers || pointers[i])) find_pointers(allocation, page, size);
            if (keep && sent[hash % REMEMBERED] != hash) {
                fresh[count++] = sent[hash % REMEMBERED] = hash;
                memcpy(out + bytes, page, size);
                bytes += size;
            }
        }
        record_change(allocation, pages.first + i, hash, scan);
    }
    if (!count) return;
    emit(EVENT_PAGES, WORDS(count), memcpy(out - 8 * count, fresh, 8 * count), 8 * count + bytes);
    if (scan->is_unreachable) unreachable_budget -= bytes;
    if (scan->keep == KEEP_IN_BUDGET && !(scan->is_input && allocation->shared)) spend(bytes, scan);
}

void compare(Pages pages, const uint64_t *hashes, const bool *pointers, Scan *scan) {
    for (size_t at = 0; at < pages.count && !scan->status; at += BATCH) {
        Pages batch = {pages.allocation, pages.first + at, MIN(BATCH, pages.count - at)};
        compare_batch(batch, hashes + at, NULL, pointers + at, scan);
    }
}

static void scan_on_host(Pages pages, uint8_t *staging, Scan *scan) {
    Allocation *allocation = pages.allocation;
    uint8_t *array = allocation->kind == MEMORY_ARRAY ? zeroed(allocation->size) : NULL;
    if (array) scan->status = read_array(allocation, array);
    size_t most =
        allocation->kind == MEMORY_PINNED ? 64 : BATCH; /* to hash the copy while it is in the cache */
    for (size_t at = 0; at < pages.count && !scan->status; at += most) {
        Pages batch = {allocation, pages.first + at, MIN(most, pages.count - at)};
        uint8_t *contents = array ? array + batch.first * PAGE : staging;
        if (!array && (scan->status = read_pages(batch, contents))) break;
        uint64_t hashes[BATCH];
        for (size_t i = 0; i < batch.count; i++)
            hashes[i] = hash_page(contents + i * PAGE, bytes_in((Pages){allocation, batch.first + i, 1}));
        compare_batch(batch, hashes, contents, NULL, scan);
    }
    free(array);
}

/* Reading a little memory back takes fewer calls than a kernel does. */
static bool is_worth_a_kernel(const PageList *list) {
    uint64_t pages = 0;
    EACH(item, *list) {
        if (has_own_hashes(item->allocation)) return true;
        pages += item->count + 32;
    }
    return pages > (session[SESSION_NATIVE] ? 64 : 2048);
}

static void scan_in(Context *context, const Pages *list, size_t count, Scan *scan) {
    static PageList on_device;
    on_device.count = 0;
    if (!prepare_staging(context)) scan->status = 1;
    for (const Pages *item = list; item < list + count && !scan->status; item++) {
        enum MemoryKind kind = item->allocation->kind;
        if (item->allocation->context != context) continue;
        if (kind == MEMORY_PINNED || kind == MEMORY_ARRAY) scan_on_host(*item, context->staging, scan);
        else PUSH(on_device, *item);
    }
    if (is_worth_a_kernel(&on_device) && hash_on_device(context, on_device.items, on_device.count, scan))
        return;
    EACH(item, on_device) scan_on_host(*item, context->staging, scan);
}

void scan_pages(const Pages *list, size_t count, Scan *scan) {
    if (!count || scan->status) return;
    if (!sent) sent = zeroed(8 * REMEMBERED), outgoing = zeroed(8 * BATCH + STAGING_BYTES);
    Context *current = current_context();
    VECTOR(Context *) involved = {0};
    for (const Pages *item = list; item < list + count; item++) {
        Allocation *allocation = item->allocation;
        if (!allocation->hashes) allocation->hashes = zeroed(8 * PAGES_IN(allocation->size));
        if (!allocation->context) allocation->context = current;
        bool listed = !allocation->context;
        EACH(context, involved) listed |= *context == allocation->context;
        if (!listed) PUSH(involved, allocation->context);
    }
    int mode = relax_capture_mode(graph_captures);
    set_pointer_windows();
    EACH(context, involved) {
        if (*context != current) CU(cuCtxPushCurrent_v2, (*context)->handle);
        scan_in(*context, list, count, scan);
        if (*context != current) CU(cuCtxPopCurrent_v2, &(Handle){0});
    }
    restore_capture_mode(mode);
    free(involved.items);
    end_run(scan);
    if (scan->status) {
        generation++;
        for (const Pages *item = list; item < list + count; item++) release_hashes(item->allocation);
        return note("memory could not be read at call %" PRIu64 " (CUDA error %d)", scan->call, scan->status);
    }
    for (const Pages *item = list; item < list + count; item++)
        if (item->count == PAGES_IN(item->allocation->size))
            item->allocation->scanned_in = generation, item->allocation->scanned_after = partial_scans;
}
