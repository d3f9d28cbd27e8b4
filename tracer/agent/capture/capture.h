/* Running the program's GPU work one piece at a time, and recording the pages that each piece changes.
 *
 * The caller describes the work, and gives a function that issues it. Nothing here knows which CUDA call it
 * is.
 */
#pragma once
#include "tables/tables.h"

typedef struct {
    Allocation *allocation;
    uint64_t first, count;
} Pages;

typedef VECTOR(Pages) PageList;

typedef struct {
    uint64_t address, size;
} AddressRange;

typedef VECTOR(AddressRange) Footprint;

enum Keep { KEEP_NOTHING, KEEP_IN_BUDGET, KEEP_ALWAYS };

typedef struct {
    bool private, shared; /* which of the unreachable allocations are scanned */
} FullScan;

typedef struct {
    uint64_t call;
    Context *context;
    Handle stream;
    uint32_t node;
    bool watched;       /* its writes are looked for */
    bool alone;         /* nothing else is running, so its inputs can be scanned */
    bool writes_arrays; /* other than through surfaces */
    bool prints;
    bool computes;  /* it is a launch */
    bool is_opaque; /* its writes cannot be put down to steps */
    enum Keep keep;
    FullScan full_scan;
    const PageList *footprint; /* all the device memory that it may write, or NULL. Good until watch() */
    int caveats;      /* an Outcome */
    Mailbox *mailbox; /* for a node of a graph that stops at breakpoints */
} Work;

typedef struct {
    Handle function;
    uint32_t grid[3], block[3], shared, cooperative, cluster[3];
    Context *context;
    Kernel *kernel;
    uint8_t *parameters;
    size_t size;
} Launch;

typedef struct {
    Place to, from;
    uint64_t extent[3];
    uint64_t pattern, pattern_bytes; /* for a fill */
} Transfer;

/* Issues the work, and gives the driver's status. */
typedef int Issue(void *argument);

typedef struct {
    uint64_t call, function;
    bool selected;
    int workspace; /* the word that points to one, or -1 */
    size_t count;
    uint64_t words[6 + 64];
} LibraryArguments;

typedef struct {
    uint64_t call; /* that runs it: its own, or a graph's launch */
    const LibraryArguments *arguments;
    bool selected, has_work, watched, is_exclusive, scans_fully, is_bounded;
    Footprint footprint;
    const Thread *earlier_holder;
} LibraryCall;

extern uint64_t generation;            /* advances whenever work runs unwatched */
extern const Thread *exclusive_thread; /* keeps other threads' work out for a whole library call or graph */
extern __thread LibraryCall *library_call; /* that the thread is in */
extern int window_ranges_open;

void start_capture(void);
void capture_after_fork(void);
void prepare_hasher(Context *context);
void forget_hasher(Context *context);
void forget_markers(const Context *context);

bool in_window(uint64_t launch);
bool is_watched(const Kernel *kernel, uint64_t launch);
int run_launch(Work work, const Launch *launch, Issue *issue, void *argument);
int run_transfers(Work work, const Transfer *transfers, size_t count, Issue *issue, void *argument);
void set_workspace(Handle handle, uint64_t address, uint64_t size);
void begin_library_call(LibraryCall *library);
void end_library_call(LibraryCall *library, uint32_t node, bool is_unseen, int status);

/* The parts of run_launch() and run_transfers(), for a graph that runs as a whole. */
void begin_work(Work *work);
void watch(const Work *work, const PageList *list, bool all);
void emit_launch(const Work *work, uint64_t step, const Launch *launch);
uint64_t emit_transfer(const Work *work, const Transfer *transfer);
void end_work(Work *work, uint64_t step); /* 0 if it could not be issued */

int wait_for_work(const Work *work);
bool wait_until_idle(void);
void finish_group(bool wait);
void expect_host_work(void);
void scan_before_freeing(uint64_t call, uint64_t address);
void release_printed(void);
