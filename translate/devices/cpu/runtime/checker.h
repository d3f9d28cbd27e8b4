/* The sanitizer's part of the runtime, which only code from targets/cpu/checking.py calls.
 *
 * Each worker has a Checker, whose one counter is the time of all its threads. Each access leaves a Stamp in
 * the shadow of the bytes that it touched (shadow.c). Two accesses race unless one happens before the other
 * (ordering.c). Barriers and warp syncs settle that with one comparison of times. Fences, atomics and
 * mbarriers build a graph, which is searched only when the comparison fails.
 *
 * Races are looked for in the whole GRID, on one worker, or in each BLOCK alone, on many. The second is right
 * only if blocks leave each other's memory alone, and global_shadow.c tells whether they did.
 *
 * Checks, and what it holds, is mirrored in devices/cpu/checking.py; the flags in targets/cpu/checking.py.
 */
#pragma once
#include "runtime.h"

enum Flag {
    WRITES = 1,
    STRONG = 2,
    NARROW = 4,   /* Its scope is the block. */
    UNPOLLED = 8, /* Volatile, in a kernel that never waits for a value: it cannot be a signal. */
    ASYNC = 16,
    SWAPS = 32, /* A compare-and-swap, which by custom starts from a plain load. */
    ATOMIC = 64,
    ACQUIRES = 256,
    RELEASES = 512,
    MBARRIER = 1024,
    BULK = 2048,
    GROUPED = 4096, /* A bulk copy that is waited for with its group, and not on an mbarrier. */
};
enum { LINE_SHIFT = 8, MAX_REPORTS = 1024 };
enum { WORD = 4, SEGMENT = 64, PAGE = 1 << PAGE_BITS };
enum Races { NO_RACES, IN_BLOCK, IN_GRID };
enum Problem {
    OUTSIDE,
    UNALIGNED,
    UNWRITTEN,
    RACE,
    OTHER_BARRIER,
    SKIPPED_BY_WARP,
    SKIPPED_BY_LANES,
    LEFT_LATER,
    MEMBER_LEFT,
    NOT_A_MEMBER
};
enum Byte { WRITTEN_BEFORE = 1, WRITTEN_NOW = 2, UNALLOCATED = 4, STORED_LATELY = 8 };
#define IN_FLIGHT UINT32_MAX /* The time of an asynchronous copy that nobody has waited for. */

typedef struct {
    u32 time;   /* 0 if there was no access. */
    u32 thread; /* In the grid, with each block rounded up to whole warps. */
    u32 site;   /* The line, above the low flags. */
} Stamp;

typedef struct {
    u64 address, origin, count;
    u32 problem, space, size, extent;
    Stamp here, there;
} Report;

typedef struct {
    u64 start;
    u8 *bytes;   /* An `enum Byte` for each. Null if all have been written. */
    u32 watched; /* Reads of it are stamped. */
    u32 joined;  /* A pointer into it may lead on into its neighbours. */
} Watch;

/* Consecutive bytes of global memory that one line touched: `stride` for each thread, or all by one. */
typedef struct {
    u64 address, size;
    u32 stride, thread, site;
} Stretch;

typedef struct Checks {
    const Watch *watches; /* Sorted. A mapping that has none is written, and not watched. */
    const u32 *poisoned;  /* The lines whose loads of unwritten bytes give `poison`. */
    Stretch *stretches;   /* Result, with `with_stretches`. */
    struct Common *common;
    int64_t budget;
    u64 stretch_count;
    u32 watch_count, poisoned_count, poison, phase_bit, with_stretches, races;
    u32 entangled; /* Result: only a run IN_GRID can judge, as when blocks use the same bytes. */
    u32 exchanged; /* Result: blocks used the same bytes, but only in strong accesses. */
    u32 exhausted; /* Result: the budget did not last, so races were not looked for to the end. */
    u32 missed;    /* Result: it wrote to a mapping whose earlier reads were not stamped. */
    u32 report_count;
    Report reports[MAX_REPORTS];
} Checks;

/* What a location has besides, once a strong write has reached it. The numbers are nodes of the graph. */
typedef struct {
    Stamp updates[2];
    u32 wide, narrow, narrow_block; /* What was released there: to all, and to that block. */
} Signal;

/* The shadow of four bytes, or of a half of its parent's. */
typedef struct Cell {
    Stamp store, loads[2];
    u32 owner : 31; /* In shared memory: the block that this is about. */
    u32 split : 1;
    union {
        Signal *signal;
        struct Cell *halves;
    };
} Cell;

/* The shadow of 64 bytes of global memory. */
typedef struct Segment {
    u64 bytes[4];     /* Those that have been used, by the access's WRITES and STRONG. */
    u64 loaded_again; /* Those of them that more than one plain load has read. */
    Cell *cells;      /* Null until something is stamped. */
    u64 number;
    struct Segment *next, *same_hash;
} Segment;

enum { LOG_ENTRIES = 1 << 14 };

/* A warp's access that is not stamped yet, since it cannot race with an earlier one. */
typedef struct {
    u32 at[LANES], mask, size;
    Stamp first; /* Lane 0's. */
    const Mapping *mapping;
    u64 skipped;
} Logged;

/* The segments that one block has touched. Those after `last` are left from earlier blocks. */
typedef struct {
    Segment *first, *last, **table;
    Logged *log;
    u32 count, table_bits, logged;
} BlockShadow;

/* Memory that is given back all at once. */
typedef struct {
    u8 *chunks, *next, *end;
} Arena;

typedef struct {
    u32 all, pairs[LANES][LANES]; /* A lane is after what another did before these times. */
    bool partial;
} LaneOrder;

enum Clock { KNOWN, SEEN_WIDE, SEEN_NARROW, RELEASED_WIDE, RELEASED_NARROW, CLOCKS };

/* One lane's load or store for an asynchronous copy, until something has waited for it. */
typedef struct {
    Cell *cells;
    u32 cell_count, flags, lane, time, group;
    u64 parts;              /* Of shared memory, that it touches. */
    u32 mbarrier, complete; /* One more than the offset of the mbarrier that tracks it. */
} Copy;

typedef struct {
    LaneOrder synced, met; /* Lanes that have met, as in a shuffle, have finished their loads. */
    u32 clocks[LANES][CLOCKS], last_seen[LANES];
    bool has_clocks, changed;
    u32 node;    /* For what the whole warp knows; 0 until it is needed. */
    u32 excused; /* Lanes whose sync another part of the split warp has already noted. */
    u32 stored, last_store[LANES];
    u32 left, last_line[LANES]; /* The lanes that have ended since the last barrier, and where any did. */
    Copy *copies;
    u32 copy_count, copy_room, groups[2][LANES]; /* How many a lane has committed: plain ones, and bulk. */
    u32 *local, local_used;                      /* For each byte, the lanes that have written it. */
} WarpState;

typedef struct Window {
    enum { UNTRIED, TRIED, TRUSTED, DISTRUSTED } trust;
    u64 parts;
    Site *site;
    struct Window *next;
} Window;

/* See shared_log.c. The sets of parts, but for `whole`, are about the time since the last barrier. */
typedef struct {
    Logged *entries;
    Window *windows, *open; /* One for each site, and a list of those that have parts. */
    u64 loads, stores;      /* In the log. */
    u64 stored, stamped, in_windows;
    u64 whole; /* Known to be all written. */
    u32 count, shift;
} SharedLog;

typedef struct BlockState {
    struct BlockState *next;
    struct Checker *checker;
    Cell *shared;
    u8 *written; /* An `enum Byte` for each of shared memory. */
    SharedLog log;
    BlockShadow global;
    Arena arena; /* For what its cells point to. */
    bool has_complete_copies;
    u32 serial, first, threads, synced, node;
    u32 arrived[BARRIERS], counted, cluster_arrived, cluster_passed;
    Stamp first_arrival;
    WarpState warps[];
} BlockState;

/* The accesses that some lanes of a warp, or a whole block, made before `time`; and all that its parents
 * stand for. */
typedef struct {
    u32 parents[2], made, time, first, lanes, search, next;
} Node;

typedef struct {
    Watch watch;
    bool found, read_unwatched, written;
} MappingState;

enum { BUCKETS = 1 << 14, JOINS = 1 << 10, PAGE_LOCKS = 256, OPEN_STRETCHES = 31 };

/* What the workers share. */
typedef struct Common {
    pthread_mutex_t lock, page_locks[PAGE_LOCKS];
    struct Checker *checkers;
    void **pages; /* For each, IN_GRID its segments; IN_BLOCK the `bytes` of all blocks that have ended. */
} Common;

typedef struct Checker {
    struct Checker *next;
    Checks *checks;
    Worker *worker;
    const Launch *launch;
    u32 now, serial, threads;
    bool has_clusters;
    BlockState *blocks;
    MappingState *mappings;
    Arena arena;
    Stretch *stretches, open[OPEN_STRETCHES];
    u64 stretch_count, stretch_room;
    u64 writes; /* Warps' stores and atomics. */
    Node *nodes;
    u32 node_count, node_room;
    u32 *frontier, frontier_count, root, search;
    struct {
        u32 search, node;
    } buckets[BUCKETS];
    struct {
        u32 a, b, node;
    } joins[JOINS];
    u32 report_count, reports_merged;
    u16 report_index[2 * MAX_REPORTS];
    Report reports[MAX_REPORTS];
} Checker;

/* One lane's access. */
typedef struct {
    Checker *checker;
    BlockState *block;
    WarpState *warp;
    Stamp stamp;
    u32 lane, flags, space, size;
    BlockState *owner; /* Whose shadow it is in. Null for that of the whole grid. */
    u64 address;
    bool same_value; /* A store that leaves the bytes as they were. */
    bool is_logged;  /* It was made earlier, and races with nothing before it. */
} Touch;

/* What the compiler knows of an access: see passes/origins.py. */
typedef struct {
    u32 flags, space;
    u64 origin; /* In global memory, the pointer that the address comes from; elsewhere, its variable. */
    u32 extent; /* The variable's size. */
} Intent;

/* Where a warp's lanes are, if all are aligned and inside one object. */
typedef struct {
    u32 *at; /* For each. An inactive lane has an active one's. */
    u32 low, high, space;
    bool dense; /* All lanes are active, and follow each other. */
    Range object;
    const Mapping *mapping;
    u64 skipped; /* From the mapping's start to where `at` counts from. */
} Lanes;

INLINE Checker *checker_of(Warp *warp) { return warp->block->checked->checker; }
INLINE WarpState *state_of(Warp *warp) { return &warp->block->checked->warps[warp->index]; }

INLINE Stamp stamp_of(Warp *warp, u32 lane, u32 line, u32 flags) {
    return (Stamp){checker_of(warp)->now, warp->block->checked->first + warp->index * LANES + lane,
                   line << LINE_SHIFT | (u8)flags};
}

/* Reports with the same problem, space and sites are counted as one. */
void add_report(Checker *, Report);
/* Takes from the budget, and says whether it has lasted. */
bool afford(Checker *, u64 bytes);
/* Null if the budget has not lasted. */
void *take_zeros(Checker *, Arena *, u64 bytes);

bool is_known(Checker *, u32 root, Stamp);
void pass_signal(Touch *, Signal *);
void complete_phase(Signal *);
void release_to_mbarrier(Warp *, u32 lane, Signal *);

/* `cells` is the shadow of a stretch of memory, in which the access starts at `offset`. */
void touch_cells(Touch *, Cell *cells, u32 offset, u32 size);
/* `touch` is lane 0's, at the address from which `lanes` counts. Returns the lanes that are left to do one by
 * one: those from the first plain store that may race, whose value is then needed. */
u32 touch_lanes(Touch *, const Lanes *, u32 mask);
void stamp_logged(BlockState *, Logged *entries, u32 count);
Signal *shared_signal(BlockState *, u32 offset);

MappingState *mapping_state(Checker *, const Mapping *);
bool has_strayed(Checker *, const Mapping *, Intent);
/* Notes the access, and says whether it is to be stamped. */
bool watch_access(Checker *, const Mapping *, u32 flags);
/* Those of the segment that `offset` is in. Null when the budget is spent. */
Cell *global_cells(BlockState *, const Mapping *, u64 offset);
/* For every watched access, with lane 0's touch. Returns false if it is to be stamped now. */
bool log_global(const Touch *, const Lanes *, u32 mask);
/* For a part of one lane's access, within one segment, which is to be stamped now. */
void note_global(const Touch *, const Mapping *, u64 offset, u32 size);
void end_block_shadow(BlockState *);

void add_to_stretches(Checker *, Stretch);
void close_stretches(Checker *);

INLINE BlockState *global_owner(BlockState *block) {
    return block->checker->checks->races == IN_BLOCK ? block : NULL;
}

INLINE Logged logged_of(Stamp first, u32 mask, u32 size, const Lanes *lanes) {
    Logged entry;
    __builtin_memcpy(entry.at, lanes->at, sizeof entry.at);
    entry.mask = mask, entry.size = size, entry.first = first;
    entry.mapping = lanes->mapping, entry.skipped = lanes->skipped;
    return entry;
}

/* These return false, or the lanes that are left, for checked_memory.c to go on. */
bool load_together(Warp *, u32 line, u32 mask, How, Site *, u64 offset, const Intent *);
u32 store_together(Warp *, u32 line, u32 mask, How, u64 offset, const Intent *);
/* It only checks: the caller makes the update. */
bool check_update_together(Warp *, u32 line, u32 mask, How, u64 offset, const Intent *);
bool is_all_written(const u8 *bytes, const Lanes *, u32 size);
/* Gives all the marks that were there. */
u8 mark_bytes(u8 *bytes, const Lanes *, u32 mask, u32 size, u8 marks);

void begin_shared_log(BlockState *);
/* These two return false if the access needs the shadow after all. `site` may be null. */
bool log_shared_load(Warp *, u32 line, u32 mask, u32 size, Site *, const Lanes *);
bool log_shared_store(Warp *, u32 line, u32 mask, u32 size, const Lanes *);
/* For an access that is not logged. Returns its parts. */
u64 before_shared_stamps(BlockState *, u32 first, u32 last, u32 flags);
void forget_shared_log(BlockState *);

/* Before the cells are touched. */
void begin_copy(Touch *, Cell *cells, u32 offset, u32 size, u64 parts);
void mark_copies_complete(BlockState *, u32 mbarrier);
void land_complete_copies(BlockState *, u32 mbarrier);
