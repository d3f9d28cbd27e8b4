/* What the agent knows of the program: its threads, contexts, allocations, arrays, modules and kernels.
 *
 * One lock guards all the tables. It is never held while a call of the program's runs, nor while we wait for
 * the program's work: either could be waiting for another thread. A `call` is the id of the call that makes a
 * change.
 */
#pragma once
#include "channel/channel.h"
#include "cuda_abi.h"
#include "export.h"

#define PAGE UINT64_C(4096)
#define PAGES_IN(size) (((size) + PAGE - 1) / PAGE)

/* ---- tables.c ---- */

typedef struct {
    uint64_t id, call, range;
    uint64_t first_step; /* that it has made since this was cleared */
    uint32_t depth;
    bool in_handler; /* calls that the driver makes to itself are logged, and no more */
    bool in_blas;
    Handle last_stream;
    uint64_t last_stream_id;
    uintptr_t stack_low, stack_high;
} Thread;

extern __thread Thread thread;
extern bool program_has_threads;

void lock(void);
bool try_lock(void);
void unlock(void);
uint64_t new_step(void);
uint64_t plain_step(uint64_t call, enum StepKind kind);
void tables_after_fork(void);

/* ---- driver.c ---- */

#define AS_INDEX(name) AT_##name,
enum { DRIVER_FUNCTIONS(AS_INDEX) DRIVER_FUNCTION_COUNT };
#define CU(name, ...) \
    call_driver(AT_##name, (uint64_t[11]){AS_WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)})
#define AS_WORDS(a, b, c, d, e, f, g, h, i, j, k, ...) \
    (uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), (uint64_t)(f), (uint64_t)(g), \
        (uint64_t)(h), (uint64_t)(i), (uint64_t)(j), (uint64_t)(k)

/* Defines NAME_ptx, the text of NAME.ptx. */
#define EMBED_PTX(name) \
    extern const char name##_ptx[] __attribute__((visibility("hidden"))); \
    __asm__(BEGIN_READ_ONLY #name "_ptx: .incbin \"" #name ".ptx\"\n.byte 0\n" END_READ_ONLY)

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
    bool has_pinned_ring;
    struct Hasher *hasher;
    Mailbox *mailbox; /* these three come with the first breakpoint */
    Handle breakpoint_kernel, copy_kernel;
} Context;

typedef VECTOR(Context *) Contexts;

enum { STAGING_BYTES = 4 << 20 };

extern void *driver_functions[DRIVER_FUNCTION_COUNT];
extern __thread bool untraced;
extern Contexts contexts;
extern int graph_captures; /* how many streams are being captured */
extern bool under_layer;   /* the driver is a translation layer's. Known once there is a context */

/* NVIDIA's libraries launch kernels through the driver. A layer's and our served ones do not. */
static inline bool libraries_work_unseen(void) { return under_layer || !session[SESSION_NATIVE]; }

int call_untraced(void *function, const uint64_t arguments[11]);
int call_driver(int function, const uint64_t *arguments);
int relax_capture_mode(bool needed);
void restore_capture_mode(int mode);
void describe_device(Context *context);
Context *context_of(Handle handle);
Context *current_context(void);         /* NULL if there is none */
bool prepare_staging(Context *context); /* with a stream and staging memory; it must be current */
int read_back(const Context *context, void *into, uint64_t from, size_t size);
int copy_async(const Copy3D *copy, Handle stream);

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
    bool of_library; /* cuBLAS made it for itself */
    bool is_scratch; /* all of it is a library's scratch space */
    bool holds_data; /* the program has pointed its own work at it, so it never will be */
    bool outlives_context;
    Handle array, physical, resource; /* what the driver calls an array, mapped memory, a graphics buffer */
    Shape shape;
    int surfaces;
    uint64_t scanned_in;    /* the `generation` in which it was last scanned whole */
    uint64_t scanned_after; /* `partial_scans` at that time */
    uint64_t changed_at;    /* the last step that changed it */
    bool lacks_contents;    /* the trace has only hashes of some pages, since it had not been reachable */
    uint64_t *hashes;       /* of each page, as the trace has them; 0 for unknown */
    uint64_t device_hashes; /* a large allocation has a copy of them on the GPU */
    Words pointees;         /* sorted: an address in each allocation that it has pointed into */
    uint64_t visit;
    bool watched;
} Allocation;

typedef VECTOR(Allocation *) Allocations;
typedef struct {
    uint64_t address, pitch, slice;
} Place;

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

typedef VECTOR(Texture) Textures;

extern Allocations allocations;                        /* by address */
extern void (*before_removal)(Allocation *allocation); /* lets the capture layer drop what it holds of one */
extern Map levels; /* by the handle of an array, a mipmapped array or one of its levels */
extern Textures textures;

size_t allocation_index(uint64_t address); /* of the first that ends after it */
Allocation *first_within(uint64_t address, uint64_t size);
Allocation *allocation_at(uint64_t address);
/* In these two, `step` may be 0, for a new step. The second gives the one that it used. */
Allocation *add_allocation(uint64_t call, uint64_t step, Allocation allocation, const char *name);
uint64_t remove_allocation(uint64_t call, uint64_t step, Allocation *allocation);
void remove_range(uint64_t call, uint64_t address, uint64_t size);
void mark_scratch(uint64_t address, uint64_t size); /* if that is a whole allocation */

uint64_t element_bytes(const Shape *shape);
Extent extent_of(const Shape *shape, uint32_t level);
void add_level(Handle handle, Level level);
bool place_in_array(Handle array, uint64_t x, uint64_t y, uint64_t z, Place *place); /* x counts bytes */
int read_array(const Allocation *array, uint8_t *into);
void forget_array(const Allocation *array);

/* ---- modules.c, images.c ---- */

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
    bool had_full_scan;
} Kernel;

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

enum { MOST_IMAGE_BYTES = 1 << 30 };

extern Map images; /* by the handle of a module or a library */

Image *image_of(Handle handle);
void remove_image(uint64_t call, Image *image);
Module *module_of(uint64_t call, Image *image, Context *context);
void forget_modules(const Context *context);
Function *add_function(Handle handle, Image *image, const char *name, bool is_kernel);
Function *function_of(Handle handle);
Kernel *kernel_of(uint64_t call, Handle function, Context *context); /* NULL if the driver knows none */

void *read_image(const char *path, size_t *size); /* `*size` starts at 0; the caller frees the result */
size_t image_size(const void *image);
const void *unwrapped(const void *image);
void send_job(enum Question kind, uint64_t job, const void *data, size_t size);
void send_built(uint64_t job, const void *image);
void send_linked_sources(const void *wrapper);
