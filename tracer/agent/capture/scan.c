/* Finding the pages that differ from what the trace has, and sending their hashes and contents. */
#include "pages.h"

#include "internal.h"

#define BATCH (STAGING_BYTES / PAGE)
enum { LONGEST_RUN = 1 << 16, REMEMBERED = 1 << 20, COPY_BLOCK = 256 };
enum { GAP = 64 };           /* pages that cost less to read than another copy does */
enum { WORTH_PINNING = 256 }; /* pages in one copy */

uint64_t generation = 1;

/* How many more bytes to store of memory that no pointer has led to. It is seldom read, and can be large. */
static int64_t unreachable_budget = 256 << 20;

static uint64_t *sent; /* the hashes whose contents the recorder has, as far as we remember */
static uint64_t zero_page; /* its hash */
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

/* Before any of the allocation's changes is sent. */
static void begin_changes(Allocation *allocation, Scan *scan) {
    if (!scan->step) emit(EVENT_STEP, WORDS(scan->step = new_step(), scan->call, STEP_FOUND), NULL, 0);
    allocation->changed_at = scan->step;
    scan->host_changed |= allocation->shared;
    if (scan->is_input && may_have_strays(allocation) && !scan->is_stray) {
        scan->is_stray = has_stray_writes = true;
        emit(EVENT_STRAY, WORDS(scan->step, scan->call), NULL, 0);
    }
}

static void record_changes(Pages pages, const uint64_t *hashes, Scan *scan) {
    uint64_t *known = pages.allocation->hashes + pages.first;
    for (size_t first = 0, end; first < pages.count; first = end) {
        end = first + 1;
        if (known[first] == hashes[first]) continue;
        while (end < pages.count && known[end] != hashes[end]) end++;
        begin_changes(pages.allocation, scan);
        bool continues = run.allocation == pages.allocation && run.first + run.count == pages.first + first;
        if (!continues || run.count + end - first > LONGEST_RUN) end_run(scan);
        if (!run.count) run = (Pages){pages.allocation, pages.first + first, 0};
        memcpy(known + first, hashes + first, 8 * (end - first));
        run.count += end - first;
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
    if (allocation->is_scratch && scan->keep != KEEP_ALWAYS) return !(allocation->lacks_contents = true);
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

/* So that the GPU copies straight into it. That may wait for the device, which a breakpoint would hold up. */
static void pin_ring(Context *context) {
    bool is_held_up = context->mailbox && context->mailbox->armed;
    if (context->has_pinned_ring || is_held_up || !session[SESSION_NATIVE] || under_layer) return;
    context->has_pinned_ring = true;
    CU(cuMemHostRegister_v2, contents_ring, LIMIT_CONTENTS, PORTABLE);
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
    Context *context = allocation->context;
    if (!allocation->of_graph || !context->copy_kernel) {
        if (pages.count >= WORTH_PINNING) pin_ring(context);
        return read_back(context, into, address, size);
    }
    /* The driver refuses to copy a graph's memory once it has been told of the node that frees it. */
    void *parameters[] = {&context->staging, &address, &size};
    int status = CU(cuLaunchKernel, context->copy_kernel, (size + COPY_BLOCK - 1) / COPY_BLOCK, 1, 1,
                    COPY_BLOCK, 1, 1, 0, context->stream, parameters, NULL);
    if (!status) status = CU(cuStreamSynchronize, context->stream);
    memcpy(into, context->staging, size);
    return status;
}

static bool recorder_lacks(uint64_t hash) {
    return session[SESSION_LAST] ? hash != zero_page : sent[hash % REMEMBERED] != hash;
}

/* `contents` lie in the ring. Without `pointers`, any page may hold some. */
static void take_contents(Pages pages, const uint64_t *hashes, const uint8_t *contents, const bool *pointers,
                          bool keep, Scan *scan) {
    Allocation *allocation = pages.allocation;
    const uint64_t *known = allocation->hashes + pages.first;
    uint64_t wanted[BATCH];
    size_t low = pages.count, high = 0, bytes = 0;
    for (size_t i = 0; i < pages.count; i++) {
        wanted[i] = 0;
        if (known[i] == hashes[i]) continue;
        size_t size = bytes_in((Pages){allocation, pages.first + i, 1});
        if (allocation->kind != MEMORY_ARRAY && (!pointers || pointers[i]))
            find_pointers(allocation, contents + i * PAGE, size);
        if (!keep || !recorder_lacks(hashes[i])) continue;
        wanted[i] = hashes[i];
        if (sent) sent[hashes[i] % REMEMBERED] = hashes[i];
        low = MIN(low, i), high = i + 1, bytes += size;
    }
    if (bytes) {
        size_t size = bytes_in((Pages){allocation, pages.first + low, high - low});
        begin_changes(allocation, scan);
        uint64_t position = hand_over_contents(contents + low * PAGE, size);
        emit(EVENT_PAGES, WORDS(scan->step, allocation->id, pages.first + low, position, size), wanted + low,
             8 * (high - low));
        if (scan->is_unreachable) unreachable_budget -= bytes;
        if (scan->keep == KEEP_IN_BUDGET && !(scan->is_input && allocation->shared)) spend(bytes, scan);
    }
    record_changes(pages, hashes, scan);
}

static void hash_all(Pages pages, const uint8_t *contents, uint64_t *hashes) {
    for (size_t i = 0; i < pages.count; i++)
        hashes[i] = hash_page(contents + i * PAGE, bytes_in((Pages){pages.allocation, pages.first + i, 1}));
}

/* Reads just the stretches whose contents are needed. */
static void compare_batch(Pages pages, const uint64_t *hashes, const bool *pointers, Scan *scan) {
    Allocation *allocation = pages.allocation;
    const uint64_t *known = allocation->hashes + pages.first;
    if (!memcmp(known, hashes, 8 * pages.count)) return;
    bool keep = is_kept(allocation, scan);
    size_t done = 0;
    for (size_t at = 0; (keep || memchr(pointers, true, pages.count)) && at < pages.count;) {
        size_t first = 0, end = 0;
        for (; at < pages.count && (!end || at < end + GAP); at++)
            if (known[at] != hashes[at] && (pointers[at] || (keep && recorder_lacks(hashes[at]))))
                first = end ? first : at, end = at + 1;
        if (!end) break;
        record_changes((Pages){allocation, pages.first + done, first - done}, hashes + done, scan);
        Pages stretch = {allocation, pages.first + first, end - first};
        uint8_t *contents = room_for_contents(bytes_in(stretch));
        if ((scan->status = read_pages(stretch, contents))) return;
        uint64_t again[BATCH]; /* the host may have changed it since */
        if (allocation->shared) hash_all(stretch, contents, again);
        take_contents(stretch, allocation->shared ? again : hashes + first, contents, pointers + first, keep, scan);
        done = end;
    }
    record_changes((Pages){allocation, pages.first + done, pages.count - done}, hashes + done, scan);
}

void compare(Pages pages, const uint64_t *hashes, const bool *pointers, Scan *scan) {
    for (size_t at = 0; at < pages.count && !scan->status; at += BATCH) {
        Pages batch = {pages.allocation, pages.first + at, MIN(BATCH, pages.count - at)};
        compare_batch(batch, hashes + at, pointers + at, scan);
    }
}

static void scan_on_host(Pages pages, Scan *scan) {
    Allocation *allocation = pages.allocation;
    uint8_t *array = allocation->kind == MEMORY_ARRAY ? zeroed(allocation->size) : NULL;
    if (array) scan->status = read_array(allocation, array);
    size_t most =
        allocation->kind == MEMORY_PINNED ? 64 : BATCH; /* to hash the copy while it is in the cache */
    for (size_t at = 0; at < pages.count && !scan->status; at += most) {
        Pages batch = {allocation, pages.first + at, MIN(most, pages.count - at)};
        uint8_t *contents = room_for_contents(bytes_in(batch));
        if (array) memcpy(contents, array + batch.first * PAGE, bytes_in(batch));
        else if ((scan->status = read_pages(batch, contents))) break;
        uint64_t hashes[BATCH];
        hash_all(batch, contents, hashes);
        if (memcmp(allocation->hashes + batch.first, hashes, 8 * batch.count))
            take_contents(batch, hashes, contents, NULL, is_kept(allocation, scan), scan);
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
        if (kind == MEMORY_PINNED || kind == MEMORY_ARRAY) scan_on_host(*item, scan);
        else PUSH(on_device, *item);
    }
    if (is_worth_a_kernel(&on_device) && hash_on_device(context, on_device.items, on_device.count, scan))
        return;
    EACH(item, on_device) scan_on_host(*item, scan);
}

void scan_pages(const Pages *list, size_t count, Scan *scan) {
    if (!count || scan->status) return;
    if (!zero_page) {
        zero_page = hash_page((const uint8_t *)(uint64_t[PAGE / 8]){0}, PAGE);
        if (!session[SESSION_LAST]) sent = zeroed(8 * REMEMBERED);
    }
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
