/* The agent, preloaded into the recorded program.
 *
 *   hooks.c        logs each call, and hands the few that matter to memory to a handler
 *   channel.c      the ring and the questions of protocol.h
 *   contexts.c     the driver's functions, contexts and devices
 *   allocations.c  the live allocations; arrays.c adds arrays and textures
 *   modules.c      images, modules, variables and kernels; compilers.c follows PTX into cubins
 *   launches.c, transfers.c, libraries.c   turn calls into work; graphs.h lists the files that do for graphs
 *   turns.c        runs work one piece at a time, and looks at memory before and after
 *   reach.c        which allocations a kernel's pointers lead to; sweep.c examines the others
 *   examine.c      finds changed pages and sends them; hasher.c hashes on the GPU
 *   printing.c, nvtx.c, threads.c   device printf, ranges, and the program's threads
 *
 * One lock guards all the tables. It is never held while a call of the program's runs, nor while we wait for
 * the program's work: either could be waiting for another thread.
 */
#pragma once
#include <stdbool.h>

#include "containers.h"
#include "cuda_abi.h"
#include "marshal.h"
#include "protocol.h"

#define EXPORTED __attribute__((visibility("default")))
#define PAGE 4096ul
#define PAGES_IN(size) (((size) + PAGE - 1) / PAGE)
#define WORDS(...) (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / 8

/* ---- channel.c ---- */

typedef struct {
    const uint64_t *words;
    size_t word_count;
    const char *bytes; /* followed by a NUL */
    size_t size;
    void *block; /* to free; NULL if the recorder is gone */
} Answer;

extern volatile int64_t *session;
extern bool recording; /* false once the recorder is gone: hooks then only pass calls on */
extern bool connected;
extern char window_range[];

bool connect_to_recorder(void);
uint64_t now(void); /* nanoseconds since the recording began */
void nap(uint64_t nanoseconds);
void emit(enum Event kind, const uint64_t *words, size_t word_count, const void *bytes, size_t size);
void say(enum Event kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define note(...) say(EVENT_NOTE, __VA_ARGS__)
#define note_gap(...) say(EVENT_GAP, __VA_ARGS__)
Answer ask(enum Question kind, const uint64_t *words, size_t word_count, const void *first, size_t first_size,
           const void *second, size_t second_size);
void channel_after_fork(void);

static inline uint64_t next_id(enum Session counter) {
    return __atomic_add_fetch(&session[counter], 1, __ATOMIC_RELAXED);
}

/* ---- hooks.c ---- */

typedef struct Call Call;

typedef struct {
    const char *name;       /* the export, less _ptds or _ptsz */
    void (*handle)(Call *); /* must call proceed() or answer() once */
    int variant;
} Handler;

typedef struct Hook {
    void *target, *thunk, *original; /* hooks.js knows these first four */
    struct Hook *next;
    size_t size; /* of its code */
    const char *name;
    struct File *file;
    uint32_t function; /* 0 until the first call, when the rest is filled in */
    uint32_t stack_words, traits;
    int stream; /* the parameter that is one, or -1 */
    bool per_thread;
    const ApiPlan *plan;
    const Handler *handler;
} Hook;

typedef struct {
    union {
        ApiFrame frame;
        uint64_t room[18];
    };
    uint64_t result[3];
} Registers;

struct Call {
    const Hook *hook;
    Registers *registers;
    uint64_t id;
    int variant;
};

typedef struct {
    uint64_t id, call, range;
    uint32_t depth;
    bool in_handler; /* calls that the driver makes to itself are logged, and no more */
    struct LibraryCall *library;
    Handle last_stream;
    uint64_t last_stream_id;
    uintptr_t stack_low, stack_high;
    uint8_t *blob;
} Thread;

extern __thread Thread thread;

void lock(void);
bool try_lock(void);
void unlock(void);
int proceed(Call *call);                           /* runs the original, and gives its status */
void *sibling(const Hook *hook, const char *name); /* the original of a function in the same file, or NULL */
int call_muted(void *function, const uint64_t arguments[11]);

static inline void answer(Call *call, int status) { call->registers->result[0] = status; }

/* For functions whose parameters are all integers or pointers. */
static inline uint64_t arg(const Call *call, int index) {
    const ApiFrame *frame = &call->registers->frame;
    return index < 6 ? frame->gpr[index] : frame->stack[index - 6];
}
static inline uint32_t arg32(const Call *call, int index) { return arg(call, index); }
static inline void *pointer(const Call *call, int index) { return (void *)arg(call, index); }
static inline uint64_t pointee(const Call *call, int index) { return *(uint64_t *)arg(call, index); }
static inline Handle explicit_stream(const Hook *hook, Handle stream) {
    return !stream && hook->per_thread ? PER_THREAD_STREAM : stream;
}
static inline Handle stream_arg(const Call *call, int index) {
    return explicit_stream(call->hook, index < 0 ? 0 : arg(call, index));
}

extern const Handler context_handlers[], allocation_handlers[], array_handlers[], module_handlers[],
    compiler_handlers[], launch_handlers[], transfer_handlers[], graph_handlers[], turn_handlers[],
    capture_handlers[], graph_launch_handlers[], breakpoint_handlers[];

/* ---- contexts.c ---- */

#define AS_INDEX(name) AT_##name,
enum { DRIVER_FUNCTIONS(AS_INDEX) DRIVER_FUNCTION_COUNT };
#define CU(name, ...) \
    call_driver(AT_##name, (uint64_t[11]){AS_WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)})
#define AS_WORDS(a, b, c, d, e, f, g, h, i, j, k, ...) \
    (uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), (uint64_t)(f), (uint64_t)(g), \
        (uint64_t)(h), (uint64_t)(i), (uint64_t)(j), (uint64_t)(k)

/* Shared with a graph's breakpoints. */
typedef struct {
    volatile uint64_t armed;
    volatile uint64_t arrived; /* the breakpoint that is waiting; clearing it lets the graph go on */
} Mailbox;

typedef struct {
    Handle handle;
    int device, capability, multiprocessors;
    Handle stream;    /* ours, made when it is first needed */
    uint8_t *staging; /* STAGING_BYTES of pinned memory */
    struct Hasher *hasher;
    Mailbox *mailbox; /* these three come with the first breakpoint */
    Handle breakpoint_kernel, copy_kernel;
} Context;

enum { STAGING_BYTES = 4 << 20 };

void use_driver(const Hook *hook);
void forget_driver(const Hook *hook); /* if the hook is in it */
int call_driver(int function, const uint64_t *arguments);
void describe_device(Context *context);
Context *context_of(Handle handle);
Context *current_context(void); /* NULL if there is none */
bool equip(Context *context);   /* with a stream and staging memory; it must be current */

/* ---- allocations.c, arrays.c ---- */

typedef struct {
    uint64_t width, height, depth, format, channels, flags, levels;
} Shape;

typedef struct {
    uint64_t id, address, size;
    enum MemoryKind kind;
    Context *context;
    struct Module *module;
    bool shared;     /* the host or another process may write it at any time */
    bool exported;   /* so may another process or API, or a kernel through another address */
    bool of_graph;   /* a graph's node made it */
    bool registered; /* the program may unmap it behind our back */
    bool mapped;     /* a pointer to a neighbour may run on into it */
    bool outlives_context;
    Handle array, physical, resource; /* what the driver calls an array, mapped memory, a graphics buffer */
    Shape shape;
    int surfaces;
    uint64_t seen;          /* the `era` in which it was last examined whole */
    uint64_t seen_after;    /* `unswept_launches` at that time */
    uint64_t changed_at;    /* the last step that changed it */
    bool lacks_contents;    /* the trace has only hashes of some pages, since nothing had reached it */
    uint64_t *hashes;       /* of each page, as the trace has them; 0 for unknown */
    uint64_t device_hashes; /* a large allocation has a copy of them on the GPU */
    Words links;            /* sorted: an address in each allocation that it has pointed into */
    uint64_t visit;
    bool watched;
} Allocation;

typedef VECTOR(Allocation *) Allocations;
typedef struct {
    uint64_t address, pitch, slice;
} Place;

extern Allocations allocations; /* by address */

size_t allocation_index(uint64_t address); /* of the first that ends after it */
Allocation *allocation_at(uint64_t address);
uint64_t plain_step(const Call *call, enum StepKind kind);
Allocation *add_allocation(const Call *call, uint64_t step, Allocation allocation, const char *name);
void remove_allocation(uint64_t step, Allocation *allocation);
void remove_range(const Call *call, uint64_t address, uint64_t size);

bool place_in_array(Handle array, uint64_t x, uint64_t y, uint64_t z, Place *place); /* x counts bytes */
uint64_t texel_bytes_of(Handle array);
int read_array(const Allocation *array, uint8_t *into);
void forget_array(const Allocation *array);
void forget_textures(const Call *call, const Context *context);
bool has_unknown_textures(void);
void each_textured(void (*visit)(uint64_t address));

/* ---- modules.c, compilers.c ---- */

typedef struct Module {
    uint64_t id;
    Context *context;
    bool prints, has_variables;
} Module;

typedef struct {
    uint64_t id;
    Module *module;
    bool selected;
    uint32_t parameter_count, parameter_bytes;
    struct {
        uint32_t offset, size;
    } *parameters;
    bool was_swept;
} Kernel;

Kernel *kernel_of(const Call *call, Handle function, Context *context); /* NULL if the driver knows none */
bool is_library_kernel(Handle function); /* a CUkernel, as opposed to a CUfunction */
void forget_modules(const Context *context);
size_t image_size(const void *image);
const void *unwrapped(const void *image);
void send_linked_sources(const void *wrapper);

/* ---- examine.c, hasher.c, reach.c, sweep.c ---- */

typedef struct {
    Allocation *allocation;
    uint64_t first, count;
} Pages;

typedef VECTOR(Pages) PageList;

enum Keep { KEEP_NOTHING, KEEP_IN_BUDGET, KEEP_ALWAYS };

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

typedef struct {
    bool private, shared; /* which of the unreached allocations are examined */
} Sweep;

enum { COST_OF_AN_ALLOCATION = 128 << 10 }; /* examining one takes as long as this many more bytes do */

extern uint64_t era; /* ends whenever work runs unwatched */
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
void prepare_hasher(Context *context);
bool hash_on_device(Context *context, const Pages *list, size_t count, Finding *finding);
void release_hashes(Allocation *allocation);
void forget_hasher(Context *context);

bool find_reach(const void *words, size_t size, const Module *module, bool everything, Finding *before,
                PageList *reach);
void find_links(Allocation *allocation, const uint8_t *bytes, size_t size);
void set_pointer_windows(void);
bool is_cheap_to_take_all(void);
bool is_reached(const Allocation *allocation); /* by the last find_reach() */

Sweep plan_sweep(bool is_new_kernel, Finding *before);
void sweep_private(Finding *after, PageList *watched);
void sweep_shared(uint64_t call);
void sweep_before_freeing(const Call *call, uint64_t address);
void skip_sweep(uint64_t call);

/* ---- turns.c, launches.c, transfers.c, libraries.c ---- */

typedef struct {
    const Call *call;
    Context *context;
    Handle stream;
    uint32_t node;
    bool watched;       /* its writes are looked for */
    bool alone;         /* nothing else is running, so its inputs can be examined */
    bool writes_arrays; /* other than through surfaces */
    bool prints;
    bool computes;  /* it is a launch */
    bool is_opaque; /* its writes cannot be put down to steps */
    enum Keep keep;
    Sweep sweep;
    int doubts;       /* an Outcome */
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

extern const Thread *turn_holder; /* has the turn for a whole library call or graph */

bool in_window(uint64_t launch);
bool is_selective(void);
void begin_work(Work *work);
void watch(const Work *work, const PageList *list, bool all);
uint64_t new_step(void);
void end_work(Work *work, uint64_t step); /* 0 if it could not be issued */
int wait_for_work(const Work *work);
bool is_idle(void);
void settle(bool wait);
bool take_turn(void);
void unwatch(Allocation *allocation);
void forget_markers(const Context *context);
void turns_after_fork(void);
void expect_host_work(void);

bool describe_launch(const Call *call, Launch *launch, void **parameters, void **extra);
bool is_watched(const Kernel *kernel, uint64_t launch);
void emit_launch(const Work *work, uint64_t step, const Launch *launch);
int run_launch(Work work, const Launch *launch, Issue *issue, void *argument);
int issue_call(void *call);
enum Keep output_policy(void);

Transfer copy_transfer(const Copy3D *copy);
Transfer fill_transfer(const FillNode *fill);
uint64_t emit_transfer(const Work *work, const Transfer *transfer);
int run_transfers(Work work, const Transfer *transfers, size_t count, Issue *issue, void *argument);

typedef struct {
    uint64_t call;
    bool selected;
    size_t count;
    uint64_t words[6 + 64];
} LibraryArguments;

typedef struct LibraryCall {
    uint64_t call; /* that runs it: its own, or a graph's launch */
    const LibraryArguments *arguments;
    uint64_t first_step;
    bool selected, has_work, watched, has_turn, sweeps;
    const Thread *earlier_holder;
} LibraryCall;

void begin_library_call(LibraryCall *library);
void end_library_call(LibraryCall *library, uint32_t node, bool is_unseen, int status);
void handle_library_call(Call *call);
void emit_with_reach(enum Event kind, const uint64_t *words, size_t word_count, const PageList *reach,
                     bool all);

/* ---- captures.c, breakpoints.c ---- */

extern int graph_captures;

bool is_capturing(Handle stream);
Words measure_captures(void);
bool label_new_nodes(const Words *sizes, const LibraryArguments *arguments);
int copy_by_kernel(const Context *context, void *into, uint64_t from, uint64_t size);

/* ---- printing.c, nvtx.c, threads.c ---- */

void catch_printing(void);
void send_printed(void);
void release_printed(void);
extern int window_ranges_open;
extern bool program_has_threads;

typedef struct {
    Allocation *allocation;
    uint32_t level;
} Level;

typedef struct {
    uint64_t id, handle, address;
    const Context *context;
    bool surface;
    bool is_unknown; /* the trace does not say what it reads. It has no id if it is not in the trace at all */
} Texture;

typedef struct {
    uint64_t row, rows, slices, offset;
} Extent;

typedef struct {
    Handle handle;
    bool is_library, owned;
    uint64_t call;
    const void *data, *wrapper;
    size_t size;
    char *origin;
    VECTOR(Module *) modules;
    Words functions, aliases; /* the handles that lead here */
} Image;

typedef struct {
    Image *image;
    char *name;
    bool is_kernel; /* a CUkernel, which is good in any context */
    VECTOR(Kernel *) kernels;
} Function;

typedef VECTOR(Context *) Contexts;
typedef VECTOR(Texture) Textures;
enum { MOST_IMAGE_BYTES = 1 << 30 };

extern Contexts contexts;
extern Textures textures;
extern Map levels, images;

uint64_t element_bytes(const Shape *shape);
Extent extent_of(const Shape *shape, uint32_t level);
void add_level(Handle handle, Level level);
void tell(enum Question kind, uint64_t job, const void *data, size_t size);
void send_built(uint64_t job, const void *image);
Function *add_function(Handle handle, Image *image, const char *name, bool is_kernel);
Image *image_of(Handle handle);
Function *function_of(Handle handle);
Module *module_of(const Call *call, Image *image, Context *context);
void remove_image(const Call *call, Image *image);
