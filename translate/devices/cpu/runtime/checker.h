/* The sanitizer's part of the runtime, which only code from targets/cpu/checking.py calls.
 *
 * A checked launch has one worker, so one counter can be the time of all threads. Each access leaves a Stamp
 * in the shadow of the bytes that it touched (shadow.c). Two accesses race unless one happens before the
 * other (ordering.c). Barriers and warp syncs settle that with one comparison of times. Fences, atomics and
 * mbarriers build a graph, which is searched only when the comparison fails.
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
};
enum { LINE_SHIFT = 8, MAX_REPORTS = 1024 };
enum Problem {
    OUTSIDE,
    UNALIGNED,
    UNWRITTEN,
    RACE,
    OTHER_BARRIER,
    SKIPPED_BY_WARP,
    SKIPPED_BY_LANES,
    NOT_A_MEMBER
};
enum Byte { WRITTEN_BEFORE = 1, WRITTEN_NOW = 2, UNALLOCATED = 4 };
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
    Stretch *stretches;   /* Result, with `watch_all`. */
    struct Checker *checker;
    u64 budget, stretch_count;
    u32 watch_count, poisoned_count, poison, phase_bit, watch_all;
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

typedef struct {
    u32 all, pairs[LANES][LANES]; /* A lane is after what another did before these times. */
    bool partial;
} LaneOrder;

enum Clock { KNOWN, SEEN_WIDE, SEEN_NARROW, RELEASED_WIDE, RELEASED_NARROW, CLOCKS };

typedef struct {
    u32 offset, size, lane, time, group, bulk;
    u32 mbarrier, complete; /* One more than the offset of the mbarrier that tracks it. */
} Copy;

typedef struct {
    LaneOrder synced, met; /* Lanes that have met, as in a shuffle, have finished their loads. */
    u32 clocks[LANES][CLOCKS], last_seen[LANES];
    bool has_clocks, changed;
    u32 node;    /* For what the whole warp knows; 0 until it is needed. */
    u32 excused; /* Lanes whose sync another part of the split warp has already noted. */
    u32 stored, last_store[LANES];
    Copy *copies;
    u32 copy_count, copy_room, groups[LANES];
    u32 *local, local_used; /* For each byte, the lanes that have written it. */
} WarpState;

enum { LOGGED_LOADS = 4096 };

typedef struct {
    u32 at[LANES], mask, size;
    Stamp first; /* Lane 0's. */
} LoggedLoad;

/* See shared_loads.c. */
typedef struct {
    LoggedLoad *log;
    u8 *written;        /* For each byte. */
    u64 loaded, stored; /* The parts, since the last barrier. */
    u32 count, shift, unwritten;
} SharedLoads;

typedef struct BlockState {
    struct BlockState *next;
    Cell *shared;
    SharedLoads loads;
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
    bool found, read_unwatched;
} MappingState;

enum { BUCKETS = 1 << 14, JOINS = 1 << 10 };

typedef struct Checker {
    Checks *checks;
    const Launch *launch;
    u32 now, serial, threads;
    bool has_clusters;
    BlockState *blocks;
    MappingState *mappings;
    Cell **pages;
    u8 *chunk, *chunk_end, *chunk_next;
    Node *nodes;
    u32 node_count, node_room;
    u32 *frontier, frontier_count, root, search;
    struct {
        u32 search, node;
    } buckets[BUCKETS];
    struct {
        u32 a, b, node;
    } joins[JOINS];
    u16 report_index[2 * MAX_REPORTS];
} Checker;

/* One lane's access. */
typedef struct {
    Checker *checker;
    BlockState *block;
    WarpState *warp;
    Stamp stamp;
    u32 lane, flags, space, size, owner;
    u64 address;
    bool same_value; /* A store that leaves the bytes as they were. */
    u32 unwritten;   /* Result: a bit for each byte of shared memory that nothing has written. */
} Touch;

INLINE Checker *checker_of(Warp *warp) { return warp->block->worker->launch->checks->checker; }
INLINE WarpState *state_of(Warp *warp) { return &warp->block->checked->warps[warp->index]; }

INLINE Stamp stamp_of(Warp *warp, u32 lane, u32 line, u32 flags) {
    return (Stamp){checker_of(warp)->now, warp->block->checked->first + warp->index * LANES + lane,
                   line << LINE_SHIFT | (u8)flags};
}

/* Reports with the same problem, space and sites are counted as one. */
void add_report(Checker *, Report);
/* Takes from the budget, and says whether it has lasted. */
bool afford(Checker *, u64 bytes);
/* Zeros that last as long as the launch, or null. */
void *take_zeros(Checker *, u64 bytes);

bool is_known(Checker *, u32 root, Stamp);
void pass_signal(Touch *, Signal *);
void complete_phase(Signal *);
void release_to_mbarrier(Warp *, u32 lane, Signal *);

/* `cells` is the shadow of a stretch of memory, in which the access starts at `offset`. */
void touch_cells(Touch *, Cell *cells, u32 offset, u32 size);
Cell *global_cells(Checker *, const Mapping *, u64 offset);
Signal *shared_signal(Checker *, BlockState *, u32 offset);
void land_copy(BlockState *, const Copy *, u32 thread);
void collect_stretches(Checker *);

void begin_shared_loads(SharedLoads *, const Launch *);
/* Returns false if the load needs the shadow after all. */
bool log_shared_load(Warp *, Stamp first, u32 mask, u32 size, u32 offset, u32 start, u32 end);
void before_shared_write(Checker *, BlockState *, u32 offset, u32 size);
void forget_shared_loads(BlockState *);

void begin_copy(Touch *, u32 offset, bool bulk);
void mark_copies_complete(BlockState *, u32 mbarrier);
void land_complete_copies(BlockState *, u32 mbarrier);
