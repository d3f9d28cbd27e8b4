/* What the files of this layer share. */
#pragma once
#include "capture/capture.h"

typedef struct {
    uint64_t call;
    uint64_t step; /* 0: a `found` step is made if anything has changed */
    enum Keep keep;
    int status;
    bool is_input;
    bool is_unreached; /* no pointer leads to what is being examined */
    bool is_stray;     /* an unswept launch made some of the changes */
    bool host_changed; /* shared memory was among the changes */
} Finding;

typedef struct {
    uint32_t low, range;
} Window;

enum { COST_OF_AN_ALLOCATION = 128 << 10 }; /* examining one takes as long as this many more bytes do */

extern uint64_t unswept_launches;
extern bool has_stray_writes;
extern Window pointer_windows[2];

static inline Pages whole(Allocation *allocation) {
    return (Pages){allocation, 0, PAGES_IN(allocation->size)};
}
/* Whether nothing but an unswept launch can have changed it, and one can. */
static inline bool may_have_strays(const Allocation *it) {
    return !it->shared && it->seen == era && it->seen_after != unswept_launches && it->kind != MEMORY_ARRAY;
}
static inline bool is_stale(const Allocation *allocation) {
    return allocation->shared || allocation->seen != era || may_have_strays(allocation);
}
void forget_contents(Allocation *allocation);
void examine(const Pages *list, size_t count, Finding *finding);
void compare(Pages pages, const uint64_t *hashes, const bool *pointers, Finding *finding);

bool has_own_hashes(const Allocation *allocation);
bool hash_on_device(Context *context, const Pages *list, size_t count, Finding *finding);
void release_hashes(Allocation *allocation);

bool find_reach(const void *words, size_t size, const Module *module, bool everything, Finding *before,
                PageList *reach);
void find_links(Allocation *allocation, const uint8_t *bytes, size_t size);
void set_pointer_windows(void);
bool is_cheap_to_take_all(void);
bool is_reached(const Allocation *allocation); /* by the last find_reach() */

Sweep plan_sweep(bool is_new_kernel, Finding *before);
void sweep_private(Finding *after, PageList *watched);
void sweep_shared(uint64_t call);
void skip_sweep(uint64_t call);

bool is_idle(void);
enum Keep output_policy(void);
void emit_with_reach(enum Event kind, const uint64_t *words, size_t word_count, const PageList *reach,
                     bool all);
void catch_printing(void);
void send_printed(void);
