/* Accesses to shared memory that need no look at the shadow.
 *
 * Between two barriers, most loads are of parts of shared memory that nothing stores to, and most stores are
 * to bytes that nothing else touches. Those cannot race with an earlier access, so a warp's are only put in a
 * log. They are stamped if another access to such a part does come before the barrier, and are forgotten
 * otherwise. A set of parts is a bit for each 64th of the memory.
 *
 * A site whose loads never had to be stamped in a whole block is trusted in the next ones: it gets a window,
 * within which compiled code loads by itself. A store into a window ends the run, as `entangled`.
 *
 * In a cluster, a block's barrier does not end what other blocks do to its shared memory, so nothing is
 * logged.
 */
#include "checker.h"

#include <string.h>

INLINE u64 parts_of(const SharedLog *log, u32 first, u32 last) {
    return (2ull << (last >> log->shift)) - (1ull << (first >> log->shift));
}

/* The bytes from the lowest of the parts to the highest. */
INLINE Range range_of(const BlockState *block, u64 parts) {
    u64 end = (64ull - __builtin_clzll(parts)) << block->log.shift,
        size = block->checker->launch->shared_bytes;
    return (Range){(u64)__builtin_ctzll(parts) << block->log.shift, end < size ? end : size};
}

static void close_windows(SharedLog *log) {
    for (Window *window = log->open; window; window = window->next) window->parts = window->site->size = 0;
    log->open = NULL, log->in_windows = 0;
}

void begin_shared_log(BlockState *block) {
    SharedLog *log = &block->log;
    const Launch *launch = block->checker->launch;
    log->shift = 0;
    while (launch->shared_bytes >> log->shift >= 64) log->shift++;
    close_windows(log);
    for (Window *window = log->windows; window < log->windows + launch->sites; window++)
        if (window->trust == TRIED && launch->checks->races == IN_BLOCK) window->trust = TRUSTED;
    log->count = log->loads = log->stores = log->stored = log->stamped = log->whole = 0;
    memset(block->written, 0, launch->shared_bytes);
}

static void empty_log(BlockState *block) {
    SharedLog *log = &block->log;
    stamp_logged(block, log->entries, log->count);
    log->stamped |= log->loads | log->stores;
    log->count = log->loads = log->stores = 0;
}

INLINE void add_entry(Warp *warp, u32 line, u32 mask, u32 size, u32 flags, const Lanes *lanes) {
    SharedLog *log = &warp->block->checked->log;
    if (log->count == LOG_ENTRIES) empty_log(warp->block->checked);
    log->entries[log->count++] = logged_of(stamp_of(warp, 0, line, flags), mask, size, lanes);
}

/* Gives up at the first part that is not. */
static bool are_whole(BlockState *block, u64 parts) {
    for (u64 unknown; (unknown = parts & ~block->log.whole); block->log.whole |= unknown & -unknown) {
        Range part = range_of(block, unknown & -unknown);
        if (memchr(block->written + part.start, 0, part.end - part.start)) return false;
    }
    return true;
}

/* Widens the site's window to these parts, if it can. Returns whether the load then needs no entry. */
static bool widen_window(Warp *warp, Site *site, const Lanes *lanes, u64 parts) {
    BlockState *block = warp->block->checked;
    SharedLog *log = &block->log;
    Window *window = &log->windows[site - warp->sites];
    if (window->trust == DISTRUSTED) return false;
    Range range = range_of(block, parts | window->parts);
    parts = parts_of(log, range.start, range.end - 1);
    if (parts & log->stored || !are_whole(block, parts)) return false;
    if (!window->parts) window->site = site, window->next = log->open, log->open = window;
    log->in_windows |= window->parts = parts;
    if (window->trust != TRUSTED && block->checker->checks->races != NO_RACES)
        return window->trust = TRIED, false;
    if (range.start < lanes->object.start) range.start = lanes->object.start;
    if (range.end > lanes->object.end) range.end = lanes->object.end;
    *site = (Site){range.start, range.end - range.start, warp->shared + range.start};
    return true;
}

bool log_shared_load(Warp *warp, u32 line, u32 mask, u32 size, Site *site, const Lanes *lanes) {
    BlockState *block = warp->block->checked;
    SharedLog *log = &block->log;
    u64 parts = parts_of(log, lanes->low, lanes->high + size - 1);
    if (block->checker->has_clusters || parts & log->stored) return false;
    if (site && widen_window(warp, site, lanes, parts)) return true;
    if (parts & ~log->whole && !is_all_written(block->written, lanes, size)) return false;
    if (block->checker->checks->races == NO_RACES) return true;
    add_entry(warp, line, mask, size, 0, lanes);
    log->loads |= parts;
    return true;
}

static void note_store(BlockState *block, u64 parts) {
    SharedLog *log = &block->log;
    log->stored |= parts;
    for (Window *window = parts & log->in_windows ? log->open : NULL; window; window = window->next) {
        if (!(window->parts & parts)) continue;
        if (window->trust == TRUSTED) block->checker->checks->entangled = true;
        window->trust = DISTRUSTED;
    }
}

bool log_shared_store(Warp *warp, u32 line, u32 mask, u32 size, const Lanes *lanes) {
    BlockState *block = warp->block->checked;
    SharedLog *log = &block->log;
    u64 parts = parts_of(log, lanes->low, lanes->high + size - 1);
    if (block->checker->has_clusters || parts & (log->loads | log->stamped)) return false;
    note_store(block, parts);
    if (mark_bytes(block->written, lanes, mask, size, WRITTEN_NOW | STORED_LATELY) & STORED_LATELY)
        return false;
    add_entry(warp, line, mask, size, WRITES, lanes);
    log->stores |= parts;
    return true;
}

u64 before_shared_stamps(BlockState *block, u32 first, u32 last, u32 flags) {
    SharedLog *log = &block->log;
    u64 parts = parts_of(log, first, last);
    if (parts & (log->stores | (flags & WRITES ? log->loads : 0))) empty_log(block);
    if (flags & WRITES) note_store(block, parts);
    log->stamped |= parts;
    return parts;
}

/* At a barrier of the whole block, which copies in flight outlast. */
void forget_shared_log(BlockState *block) {
    SharedLog *log = &block->log;
    Range stored = log->stored ? range_of(block, log->stored) : (Range){0};
    for (u8 *byte = block->written + stored.start, *end = block->written + stored.end; byte < end; byte++)
        *byte &= ~STORED_LATELY;
    close_windows(log);
    log->count = log->loads = log->stores = log->stored = log->stamped = 0;
    for (WarpState *warp = block->warps; warp < block->warps + block->threads / LANES; warp++)
        for (Copy *copy = warp->copies; copy < warp->copies + warp->copy_count; copy++)
            log->stamped |= copy->parts, log->stored |= copy->flags & WRITES ? copy->parts : 0;
}
