/* Hashing on the GPU, with hash_pages.ptx.
 *
 * One launch covers many allocations. The hashes of small ones come back with the kernel's marks in a single
 * copy. A large one keeps its hashes on the GPU, where the kernel compares them, and only those near a change
 * come back: otherwise comparing would take the host half as long as hashing takes the GPU.
 */
#include "internal.h"

enum {
    GROUP = 64,   /* pages to a mark */
    LARGE = 4096, /* pages */
    MOST_SPANS = 2048,
    MOST_PAGES = 1 << 24,
    RESULT_WORDS = 1 << 19,
    FETCH = 1 << 16, /* hashes of a large allocation to bring back at a time */
    GAP = 32,        /* unchanged groups that cost less to bring back than another copy does */
    BLOCK = 256,
};

typedef struct {
    uint64_t address, size, hashes, marks, first;
} Span;

typedef struct {
    uint32_t changed, pointers;
} Mark;

typedef struct Hasher {
    Handle kernel; /* 0 if it cannot run here */
    uint64_t device_spans, device_results;
    struct Pinned {
        Span spans[MOST_SPANS];
        uint64_t results[RESULT_WORDS], fetched[FETCH];
    } *host;
    bool pinned;
    Pages pages[MOST_SPANS];
    size_t count, uploaded, words, page_count;
    uint32_t stamp;
    Words unused; /* freeing waits for the device, so it is left until we know that to be idle */
} Hasher;

EMBED_PTX(hash_pages);

bool has_own_hashes(const Allocation *allocation) { return PAGES_IN(allocation->size) >= LARGE; }

void release_hashes(Allocation *allocation) {
    if (allocation->device_hashes) PUSH(allocation->context->hasher->unused, allocation->device_hashes);
    allocation->device_hashes = 0;
}

void forget_hasher(Context *context) {
    Hasher *hasher = context->hasher;
    if (!hasher) return;
    if (!hasher->pinned) free(hasher->host);
    free(hasher->unused.items);
    free(hasher);
}

static Hasher *make_hasher(void) {
    Hasher *hasher = zeroed(sizeof *hasher);
    Handle module;
    int status = CU(cuModuleLoadData, &module, hash_pages_ptx);
    if (!status)
        status = CU(cuMemAlloc_v2, &hasher->device_spans, sizeof(Span) * MOST_SPANS + 8 * RESULT_WORDS);
    if (!status) status = CU(cuModuleGetFunction, &hasher->kernel, module, "hash_pages");
    if (status) {
        note("our hash kernel cannot run (CUDA error %d), so memory is read back whole, which is slower",
             status);
        hasher->kernel = 0;
        return hasher;
    }
    hasher->device_results = hasher->device_spans + sizeof(Span) * MOST_SPANS;
    hasher->pinned = session[SESSION_NATIVE] && !CU(cuMemHostAlloc, &hasher->host, sizeof *hasher->host, 0);
    if (!hasher->pinned) hasher->host = zeroed(sizeof *hasher->host);
    hasher->stamp = 0x5EED0000;
    return hasher;
}

static size_t groups_in(uint64_t pages) { return (pages + GROUP - 1) / GROUP; }

static void compare_marked(const Hasher *hasher, Pages pages, const uint64_t *hashes, const Mark *marks,
                           Scan *scan) {
    static bool pointers[FETCH];
    for (size_t at = 0; at < pages.count; at += FETCH) {
        Pages part = {pages.allocation, pages.first + at, MIN(FETCH, pages.count - at)};
        for (size_t group = 0; group < groups_in(part.count); group++)
            memset(pointers + group * GROUP, marks[at / GROUP + group].pointers == hasher->stamp, GROUP);
        compare(part, hashes + at, pointers, scan);
    }
}

static void fetch_changed(Context *context, Pages pages, const Span *span, const Mark *marks, Scan *scan) {
    const Hasher *hasher = context->hasher;
    size_t groups = groups_in(pages.count);
    for (size_t first = 0, end; first < groups && !scan->status; first = end) {
        end = first + 1;
        if (marks[first].changed != hasher->stamp) continue;
        for (size_t next = end; next < MIN(groups, MIN(end + GAP, first + FETCH / GROUP)); next++)
            if (marks[next].changed == hasher->stamp) end = next + 1;
        Pages part = {pages.allocation, pages.first + first * GROUP,
                      MIN(end * GROUP, pages.count) - first * GROUP};
        uint64_t *fetched = hasher->host->fetched;
        scan->status = read_back(context, fetched, span->hashes + 8 * first * GROUP, 8 * part.count);
        if (!scan->status) compare_marked(hasher, part, fetched, marks + first, scan);
    }
}

static int run_kernel(Context *context) {
    Hasher *hasher = context->hasher;
    int status = 0;
    if (hasher->count > hasher->uploaded)
        status = CU(cuMemcpyHtoDAsync_v2, hasher->device_spans, hasher->host->spans,
                    sizeof(Span) * hasher->count, context->stream);
    hasher->uploaded = status ? 0 : MAX(hasher->uploaded, hasher->count);
    uint32_t count = hasher->count, pages = hasher->page_count;
    uint32_t blocks = MIN((pages + BLOCK / 32 - 1) / (BLOCK / 32), 64u * MAX(context->multiprocessors, 1));
    hasher->stamp++;
    Window *windows = pointer_windows;
    void *parameters[] = {&hasher->device_spans, &count,           &pages,
                          &hasher->stamp,        &windows[0].low,  &windows[0].range,
                          &windows[1].low,       &windows[1].range};
    if (!status)
        status = CU(cuLaunchKernel, hasher->kernel, blocks, 1, 1, BLOCK, 1, 1, 0, context->stream, parameters,
                    NULL);
    return status ? status
                  : read_back(context, hasher->host->results, hasher->device_results, 8 * hasher->words);
}

static void flush(Context *context, Scan *scan) {
    Hasher *hasher = context->hasher;
    if (hasher->count && !scan->status) scan->status = run_kernel(context);
    for (size_t i = 0; i < hasher->count && !scan->status; i++) {
        const Span *span = &hasher->host->spans[i];
        Pages pages = hasher->pages[i];
        const uint64_t *results = hasher->host->results + (span->marks - hasher->device_results) / 8;
        const uint64_t *hashes = results + groups_in(pages.count);
        if (pages.allocation->device_hashes) fetch_changed(context, pages, span, (const Mark *)results, scan);
        else if (memcmp(pages.allocation->hashes + pages.first, hashes, 8 * pages.count))
            compare_marked(hasher, pages, hashes, (const Mark *)results, scan);
    }
    hasher->count = hasher->words = hasher->page_count = 0;
}

static void add_span(Context *context, Pages pages, Scan *scan) {
    Hasher *hasher = context->hasher;
    const Allocation *allocation = pages.allocation;
    size_t groups = groups_in(pages.count), words = groups + (allocation->device_hashes ? 0 : pages.count);
    if (hasher->count == MOST_SPANS || hasher->words + words > RESULT_WORDS ||
        hasher->page_count + pages.count > MOST_PAGES)
        flush(context, scan);
    uint64_t offset = pages.first * PAGE, marks = hasher->device_results + 8 * hasher->words;
    Span span = {allocation->address + offset, MIN(pages.count * PAGE, allocation->size - offset),
                 allocation->device_hashes ? allocation->device_hashes + 8 * pages.first : marks + 8 * groups,
                 marks, hasher->page_count};
    if (memcmp(&hasher->host->spans[hasher->count], &span, sizeof span)) hasher->uploaded = 0;
    hasher->host->spans[hasher->count] = span;
    hasher->pages[hasher->count++] = pages;
    hasher->words += words;
    hasher->page_count += pages.count;
}

/* Hashes whole pages and a ragged one, one of which holds a pointer, and checks that on the host. */
static bool hashes_rightly(Context *context) {
    enum { WHOLE = 2 * GROUP, PAGES = WHOLE + 1, SIZE = WHOLE * PAGE + 1003, MARKS = 3 };
    Hasher *hasher = context->hasher;
    uint64_t *sample = (uint64_t *)context->staging, address;
    if (CU(cuMemAlloc_v2, &address, SIZE)) return false;
    for (size_t i = 0; i <= SIZE / 8; i++) sample[i] = (i + 1) * 0x9E3779B97F4A7C15 | 3ull << 62;
    sample[GROUP * PAGE / 8 + 77] = (uint64_t)pointer_windows[1].low << 32;
    uint64_t marks = hasher->device_results;
    hasher->host->spans[0] = (Span){address, SIZE, marks + 8 * MARKS, marks, 0};
    hasher->count = 1, hasher->page_count = PAGES, hasher->words = MARKS + PAGES;
    bool right = !CU(cuMemcpyHtoDAsync_v2, address, sample, SIZE, context->stream) &&
                 !CU(cuMemsetD8Async, marks, 0, 8 * hasher->words, context->stream) && !run_kernel(context);
    const Mark *marked = (const Mark *)hasher->host->results;
    for (size_t i = 0; i < PAGES; i++)
        right &= hasher->host->results[MARKS + i] ==
                     hash_page(context->staging + i * PAGE, MIN(PAGE, SIZE - i * PAGE)) &&
                 marked[i / GROUP].changed == hasher->stamp;
    right &= marked[1].pointers == hasher->stamp;
    hasher->count = hasher->uploaded = hasher->words = hasher->page_count = 0;
    PUSH(hasher->unused, address);
    return right;
}

/* A translation layer is the suspect, so what it makes of our kernel is tested before it is trusted. */
void prepare_hasher(Context *context) {
    if (context->hasher) return;
    Hasher *hasher = context->hasher = make_hasher();
    if (!hasher->kernel || !under_layer || (prepare_staging(context) && hashes_rightly(context))) return;
    note("the driver gets our hash kernel wrong, so memory is read back whole, which is slower");
    hasher->kernel = 0;
}

/* False if the kernel cannot run here. */
bool hash_on_device(Context *context, const Pages *list, size_t count, Scan *scan) {
    prepare_hasher(context);
    Hasher *hasher = context->hasher;
    if (!hasher->kernel) return false;
    bool is_device_idle = !context->mailbox || !context->mailbox->armed;
    while (is_device_idle && hasher->unused.count)
        CU(cuMemFree_v2, hasher->unused.items[--hasher->unused.count]);
    for (const Pages *item = list; item < list + count; item++) {
        Allocation *allocation = item->allocation;
        size_t bytes = 8 * PAGES_IN(allocation->size);
        if (has_own_hashes(allocation) && !allocation->device_hashes) {
            if (CU(cuMemAlloc_v2, &allocation->device_hashes, bytes)) allocation->device_hashes = 0;
            else CU(cuMemsetD8Async, allocation->device_hashes, 0, bytes, context->stream);
        }
        size_t most = allocation->device_hashes ? MOST_PAGES : RESULT_WORDS / 2;
        for (size_t at = 0; at < item->count; at += most)
            add_span(context, (Pages){allocation, item->first + at, MIN(most, item->count - at)}, scan);
    }
    flush(context, scan);
    return true;
}
