/* What the files of this layer share. */
#pragma once
#include "capture/capture.h"

typedef struct {
    uint64_t call;
    uint64_t step; /* 0: a `found` step is made if anything has changed */
    enum Keep keep;
    int status;
    bool is_input;
    bool is_unreachable; /* no pointer leads to what is being scanned */
    bool is_stray;       /* a launch with a partial scan made some of the changes */
    bool host_changed;   /* shared memory was among the changes */
} Scan;

typedef struct {
    uint32_t low, range;
} Window;

enum { COST_OF_AN_ALLOCATION = 128 << 10 }; /* scanning one takes as long as this many more bytes do */

extern uint64_t partial_scans;
extern bool has_stray_writes;
extern Window pointer_windows[2];

static inline Pages whole(Allocation *allocation) {
    return (Pages){allocation, 0, PAGES_IN(allocation->size)};
}
static inline Pages pages_under(Allocation *allocation, uint64_t address, uint64_t size) {
    uint64_t first = (MAX(address, allocation->address) - allocation->address) / PAGE;
    return (Pages){allocation, first, PAGES_IN(MIN(address + size - allocation->address, allocation->size)) - first};
}
/* A kernel gets at an array only through a texture or a surface, and those are always reachable. */
static inline bool is_private(const Allocation *it) { return !it->shared && it->kind != MEMORY_ARRAY; }
/* Whether nothing but a launch with a partial scan can have changed it, and one can. */
static inline bool may_have_strays(const Allocation *it) {
    return !it->shared && it->scanned_in == generation && it->scanned_after != partial_scans &&
           it->kind != MEMORY_ARRAY;
}
static inline bool is_stale(const Allocation *allocation) {
    return allocation->shared || allocation->scanned_in != generation || may_have_strays(allocation);
}
uint64_t hash_page(const uint8_t *page, size_t size);
void forget_contents(Allocation *allocation);
void scan_pages(const Pages *list, size_t count, Scan *scan);
void compare(Pages pages, const uint64_t *hashes, const bool *pointers, Scan *scan);

bool has_own_hashes(const Allocation *allocation);
bool hash_on_device(Context *context, const Pages *list, size_t count, Scan *scan);
void release_hashes(Allocation *allocation);

bool find_reachable(const void *words, size_t size, const Module *module, bool everything, Scan *before,
                    PageList *reachable);
void find_pointers(Allocation *allocation, const uint8_t *bytes, size_t size);
void set_pointer_windows(void);
bool is_cheap_to_scan_all(void);
bool is_reachable(const Allocation *allocation); /* by the last find_reachable() */

bool find_launch_footprint(const Launch *launch, Footprint *found);
bool find_library_footprint(const LibraryCall *library, Footprint *found);
void list_footprint(const Footprint *footprint, PageList *pages);
void list_library_memory(const Module *module, PageList *pages);

uint64_t cost_of_private_memory(void);
FullScan plan_full_scan(bool is_new_kernel, const PageList *footprint, Scan *before);
void add_all_private(PageList *list);
void scan_other_shared(uint64_t call);
void skip_full_scan(uint64_t call);

bool is_idle(void);
enum Keep output_policy(void);
void emit_with_allocations(enum Event kind, const uint64_t *words, size_t word_count,
                           const PageList *reachable, bool all);
bool redirect_stdout(void); /* false if the text cannot be caught */
void send_printed(void);
