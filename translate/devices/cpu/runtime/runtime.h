/* The runtime under kernels that are compiled for the CPU.
 *
 * A worker thread takes blocks from the grid. Each warp of a block runs on a stack of its own, as a fiber,
 * and a barrier is a switch to the next fiber. A warp whose lanes must wait for one another is split into
 * several fibers (see targets/cpu/flow.py), which share the warp's one stack, one at a time.
 *
 * The first fields of Warp, and Site and Scratch, are mirrored in targets/cpu/abi.py; Launch and what it
 * holds in devices/cpu/native.py.
 */
#pragma once
#include "export.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE(lane, mask)                                                                                \
    for (u32 rest_ = (mask), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

enum { LANES = 32, MAX_WARPS = 32, BARRIERS = 16, PAGE_BITS = 12, FUEL = 2048, MAX_POSITIONS = 64 };
enum { MAX_CLUSTER = 16, RANK_SHIFT = 24, WINDOW_BITS = 48 };
enum Space { GENERIC, GLOBAL, SHARED, LOCAL, PARAM };
enum Native { COMBINE, ADD, EXCHANGE, COMPARE };
enum FaultKind { NO_FAULT, OUT_OF_BOUNDS, MISALIGNED, TRAP, ASSERT, STACK, DEADLOCK, TIMEOUT, CRASH };
enum Service { OPTIMISE }; /* Its `arguments` are the launch. */
enum State { RUNNABLE, AT_BARRIER, AT_EXCHANGE, DONE };

typedef struct Warp Warp;
typedef struct Block Block;
typedef struct Worker Worker;
typedef struct Run Run;
typedef struct Footprint Footprint;
typedef u64 (*Combine)(u64 old, u64 operand);

typedef u16 __attribute__((aligned(1), may_alias)) any16;
typedef u32 __attribute__((aligned(1), may_alias)) any32;
typedef u64 __attribute__((aligned(1), may_alias)) any64;
typedef u64 __attribute__((vector_size(16), aligned(1), may_alias)) Pair;

INLINE u64 get(const void *at, u32 size) {
    return size == 1 ? *(u8 *)at : size == 2 ? *(any16 *)at : size == 4 ? *(any32 *)at : *(any64 *)at;
}

INLINE void put(void *at, u32 size, u64 value) {
    if (size == 1) *(u8 *)at = value;
    if (size == 2) *(any16 *)at = value;
    if (size == 4) *(any32 *)at = value;
    if (size == 8) *(any64 *)at = value;
}

typedef struct {
    u64 start, size;
    u8 *host;
    u64 first_page; /* In a worker's map of written pages. */
} Mapping;

typedef struct {
    u64 start, size;
    u8 *host, *dirty;
} Site;

typedef struct {
    u8 space, element, count;
    u8 paired : 1; /* Each two elements of 8 bytes are to move in one instruction. */
    u8 unread : 7; /* So many bytes at the end need not exist. */
} How;

/* Where the active lanes are, if they are all aligned and in one region of at most 2 GiB. */
typedef struct {
    u32 at[LANES] __attribute__((aligned(64))); /* From `host`. An inactive lane has an active one's. */
    u8 *host;
    u8 *dirty; /* Null unless writes are to be noted. */
    bool local;
} Places;

typedef struct {
    u64 start, end;
} Range;

typedef struct {
    union {
        u64 wide[LANES];
        u32 narrow[LANES];
    };
    u64 data[8 * LANES];
} Scratch;

typedef struct {
    u32 warp, lanes, state, line, barrier;
} WarpPosition;

typedef struct {
    u64 address;
    u32 kind, line, block[3], thread, space, size, writing, position_count;
    WarpPosition positions[MAX_POSITIONS];
} Fault;

typedef struct {
    void (*_Atomic entry)(Warp *); /* May be replaced by better code during the launch. */
    u32 (*service)(u32 which, Warp *, u32 lane, u64 *arguments); /* Returns a FaultKind. */
    const u8 *params;
    const u64 *symbols;
    const Mapping *mappings; /* Sorted. */
    const u32 (*tids)[3][LANES];
    struct Checks *checks; /* Null unless the code is the sanitizer's. */
    u64 *written; /* Result: start and size of each run of pages. The caller frees it. */
    u64 written_count, mapping_count, pages, stack_bytes, stack_margin;
    _Atomic int64_t forgiven;       /* So many more bad accesses are left out, and are no fault. */
    u64 stride, shift;              /* The nth block to start is (n * stride + shift) % blocks. */
    double timeout, optimise_after; /* Seconds; 0 for never. */
    u32 grid[3], block[3], cluster[3];
    u32 param_bytes, shared_bytes, local_bytes, sites, waits, spins, cooperative, workers, reversed;
    u32 may_defer;
    u8 warp_order[MAX_WARPS], lane_order[LANES];
    Fault fault;
} Launch;

typedef struct Fiber {
    void *sp; /* Null until it starts. */
    Warp *warp;
    u32 state, lanes, line, position;
    u32 barrier, result;
    u32 offered, needed; /* At an exchange: its own lanes, and those that it waits for. */
    u32 spin_line, spin_lanes, spin_count;
    struct SplitState *split; /* Only in a warp that has split. */
} Fiber;

typedef struct SplitState {
    u32 values[LANES];
    void *stack; /* The fiber's stack, while another has the warp's. */
} SplitState;

struct Warp {
    const u8 *params;
    const u64 *symbols;
    u8 *shared, *local;
    Site *sites;
    Scratch *scratch;
    const u32 (*tids)[LANES];
    u64 stack_limit;
    u32 ctaid[3], nctaid[3], ntid[3], cluster_nctaid[3];
    u32 shared_size, reversed;
    u32 live;  /* The lanes that have not exited. */
    u32 alive; /* Those of them that belong to the running fiber. */
    u32 after_barrier; /* It has not delayed a store since its last barrier: see passes/hazards.py. */
    int32_t fuel;

    Block *block;
    Fiber *resident; /* Whose frames are on the stack. */
    u8 *stack_top;
    u32 index;
    u32 arrived[BARRIERS], at_cluster_barrier;
} __attribute__((aligned(64)));

typedef struct {
    u32 warps, count, threads, votes;
} Barrier;

struct Block {
    Worker *worker;
    struct BlockState *checked;
    Block *next;
    Block *leader, *members[MAX_CLUSTER]; /* The first of its cluster, which lists them all by rank. */
    size_t bytes; /* Of the one mapping that holds this, the warps, their memory and their stacks. */
    u64 number;
    u32 warp_count, live_warps, fiber_count, unfinished, turn;
    u32 open_barriers, partly_arrived; /* Sets of barriers: in use, and ever reached by part of a warp. */
    u32 exchanging;                    /* How many fibers are at an exchange. */
    u32 phase;                         /* Counts the barriers that have been released. */
    Barrier barriers[BARRIERS];
    Warp warps[MAX_WARPS];
    Fiber fibers[MAX_WARPS * LANES];
};

/* A worker's deferred stores: see deferred.c. */
typedef struct Deferral {
    enum { DIRECT, SAMPLING, DEFERRING } mode;
    u8 *log;
    size_t used;
    struct Deferral *next;
    Footprint *footprints; /* One for each site. */
    u32 samples, ctaid[2][3];
    bool loaded, filled; /* It has loaded from global memory; some site is not empty. */
    bool raced;          /* A warp has loaded what another of its block had just overwritten. */
    /* Of the current block: */
    size_t block_start;
    Range stored;
    u32 last_warp, sampled, late, polls;
} Deferral;

/* Why a fiber has switched to its worker's own stack. */
enum Request { NEXT, YIELD, FORK, SERVE, STOP };

struct Worker {
    Scratch scratch __attribute__((aligned(64)));
    Run *run;
    Launch *launch;
    Worker *next;
    void *sp;
    Fiber *current;
    u32 request, request_lanes, request_service;
    Block *spare;
    Deferral deferral;
    bool progressed; /* Its blocks only seem to spin: they have passed a cluster's barrier. */
    u8 *dirty;
    u64 dirty_bytes;
    u8 ignored[1 << 8]; /* Stands for `dirty` when a generic store goes to shared memory. */
};

struct Run {
    Launch *launch;
    u64 clusters, chunk; /* Most launches have one block in each cluster. */
    u32 grid[3];         /* In clusters. */
    double started;
    u8 *touched; /* For each mapping, whether it may have been written. */
    pthread_mutex_t fault_lock;
    Run *next;
    Worker *workers;
    u32 wanted, helping;
    u32 not_yet_wanted; /* Helpers that `call_helpers` has yet to ask for. */
    Deferral *_Atomic finished_logs;
    _Atomic bool expired;
    _Atomic u64 stop_from; /* Blocks from this number on are to stop. */
    _Atomic u64 next_block __attribute__((aligned(64)));
};

double now(void);
EXPORT void launch_kernel(Launch *);
void switch_stack(void **save, void *to);
void work(Worker *, bool leader);
void release_block(Block *);

/* Let the block's other fibers run, and return when this one is runnable and has its turn. */
void park(Warp *);
void switch_to_worker(Worker *, enum Request);
/* Release whatever has become complete because lanes or warps exited. */
void release_completed(Block *);

void report(Worker *, Block *, Fault *);
_Noreturn void fail(Warp *, u32 line, u32 lane, Fault);
EXPORT u32 warp_split(Warp *, u32 line, u32 mask);
/* Let other fibers and blocks run, while this one waits for something that it will look at again. */
void warp_yield(Warp *, u32 line, u32 mask);

INLINE u8 *cell(Warp *warp, u32 element, u32 row, u32 lane) {
    return (u8 *)warp->scratch->data + (row * LANES + lane) * element;
}

INLINE u64 address_of(Warp *warp, How how, u32 lane, u64 offset) {
    return how.space > GLOBAL ? (u32)(warp->scratch->narrow[lane] + offset)
                              : warp->scratch->wide[lane] + offset;
}

/* The space that an address is really in. */
INLINE u32 space_of(u32 space, u64 address) {
    u64 window = address >> WINDOW_BITS;
    return space != GENERIC ? space : window >= SHARED && window <= PARAM ? window : GLOBAL;
}

INLINE u8 *local_byte(Warp *warp, u64 address, u32 lane) {
    return warp->local + (address / 4 * LANES + lane) * 4 + address % 4;
}

const Mapping *find_mapping(const Launch *, u64 address);
bool forgive(Warp *);
EXPORT void warp_load(Warp *, u32 line, u32 mask, How, Site *, u64 offset);
EXPORT void warp_store(Warp *, u32 line, u32 mask, How, Site *, u64 offset);
EXPORT void warp_atomic(Warp *, u32 line, u32 mask, How, Site *, u64 offset, u32 native, Combine);

/* What the sanitizer is told: see checker.h. Those that begin return false if there is no memory. */
bool begin_checks(const Launch *);
void end_checks(const Launch *);
bool begin_checked_block(Block *);
void pass_barrier(Block *, u32 number);
void pass_cluster_barrier(Block *leader);

void call_helpers(Run *);
bool starts_alone(const Run *);
void begin_deferring(Worker *);
void defer_for_block(Block *);
/* Returns whether the site's next load must come to the runtime too. */
bool note_load(Warp *, const Site *, Range);
/* Returns false if the caller has to make the store. */
bool defer_store(Warp *, const Site *, Range, u32 mask, How, const Places *);
void poll_deferring(Worker *);
/* Applies the worker's log, and has its later stores made at once. */
void stop_deferring(Worker *);
/* Leaves the worker's log for `apply_finished_logs`. */
void end_deferring(Worker *);
void apply_finished_logs(Run *);

u32 thread_count(const Launch *);
u32 cluster_size(const Launch *);
bool cluster_finished(const Block *);
/* Null if the cluster has no block of that rank. */
u8 *shared_of(Warp *, u32 rank);
