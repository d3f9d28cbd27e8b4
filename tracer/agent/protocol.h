/* What passes between the agent and the recorder. tracer/recorder/protocol.py reads its enums from this file.
 *
 * A message is a header, 64-bit words, and bytes. *Events* go through the process's ring in shared memory, so
 * they outlive the process. Pages' contents have a ring of their own, which the GPU copies into. *Questions*
 * go over a new connection each, so that the agent holds no descriptor
 * for the program to close. In the comments, a semicolon parts the words from the bytes, and an arrow a
 * question from its answer.
 */
#pragma once
#include <stdint.h>

typedef struct {
    uint32_t size; /* of the whole message; in the ring the next starts at a multiple of 8 */
    uint16_t kind;
    uint16_t word_count;
} Header;

enum Event {
    EVENT_WRAP,     /* the next event is at the start of the ring */
    EVENT_ENTER,    /* call, parent, depth, thread, function, start, stream, range; arguments */
    EVENT_LEAVE,    /* call, duration, status; outputs */
    EVENT_THREAD,   /* thread, tid */
    EVENT_STREAM,   /* stream, handle */
    EVENT_RANGE,    /* range, parent; name */
    EVENT_NOTE,     /* ; a sentence for the user */
    EVENT_GAP,      /* ; a sentence on GPU work that the trace lacks */
    EVENT_UNHOOKED, /* ; the name of a function that Frida refused */
    EVENT_VERSION,  /* file, major, minor, patch; the function that said so */
    EVENT_STEP,     /* step, call, kind: one that has nothing more to it */
    EVENT_ALLOCATE, /* step, allocation, device, kind, address, size, module, an array's Shape; name */
    EVENT_FREE,     /* step, allocation */
    EVENT_SHARED,   /* allocation: though it is neither pinned nor managed, others may write it */
    EVENT_SCRATCH,  /* allocation: a library's scratch space, whose contents are left out */
    EVENT_TEXTURE,  /* step, texture, handle, resource, address, pitch, surface, a shape; CUDA_TEXTURE_DESC */
    EVENT_UNTEXTURE, /* step, texture */
    EVENT_LAUNCH,   /* step, call, node, watched, kernel, grid, block, shared, cooperative, cluster;
                       parameters */
    EVENT_TRANSFER, /* step, call, node, watched, kind, extent, to, from; a fill's pattern */
    EVENT_NODE,     /* call, a node's place in its graph, its number in the launch; the places of those that it
                       depends on: it is about to run. Only of a graph that has branches */
    EVENT_WRITE,    /* step, allocation, first page, page count; a hash for each, or one for all */
    EVENT_PAGES,    /* step, allocation, first page, position and size of the contents; a hash for each page,
                       or 0 for one that is not to be stored */
    EVENT_STRAY,    /* step, call: this `found` step has writes of launches that had no full scan */
    EVENT_HOST_MAY_WRITE, /* ; the allocations whose changes may not be the watched work's */
    EVENT_PRINTED,  /* ; device printf text of the watched work */
    EVENT_FINISHED, /* status, an Outcome, scanned all; the allocations scanned: the watched work is over */
    EVENT_LIBRARY,  /* step, call, node, the library's call, first step, captured, scanned all;
                       the allocations scanned */
    EVENT_IN_LIBRARY, /* 1 as a library call begins, and 0 once it has ended. Only with --last */
    EVENT_VARIABLE, /* module, length of the name; the name and first contents of a table of functions */
    EVENT_STACK,    /* hash, count of native frames; three strings a frame: a binary, nothing and an offset, or
                       for Python a file, a function and a line */
    EVENT_CALLER,   /* call, hash of its stack */
};

enum Question {
    ASK_HELLO,    /* -> ; the NVTX range of --window. With handles for the session and the rings */
    ASK_ALIVE,    /* -> */
    ASK_PLAN,     /* base; path -> file, count; an address and a size for each function, then their names */
    ASK_FUNCTION, /* file; name -> function, stream parameter + 1, Traits, workspace parameter + 1;
                     the marshaller's plan */
    ASK_EXPORT,   /* CUDA version, flags; a name -> ; the export that cuGetProcAddress gives for it */
    ASK_DEVICE,   /* ordinal, capability, bytes of memory, driver version; name
                     -> whether the driver is a translation layer */
    ASK_MODULE,   /* call, device, capability, force PTX, origin's length; origin, image
                     -> module, prints; variables' names, each after a letter:
                        M if managed, T for a table of functions */
    ASK_KERNEL,   /* module, whether the layout is known, parameter count, the target of the PTX that a
                     layer chose or 0; offsets and sizes, name
                     -> kernel, selected; offsets and sizes */
    ASK_FOOTPRINT, /* whether it is a library's, kernel or function, grid, block; arguments
                      -> whether there is one, count; an address and a size for each range, then a mask of
                         the arguments that matter. No words if no arguments would give one */
    ASK_SOURCE,   /* job; an input of a compiler or linker -> */
    ASK_BUILT,    /* job; what it made of its inputs -> */
    ASK_FORGET,   /* job -> */
    ASK_CALLEE,   /* a return address, as an offset; path -> ; the import that was called there, or "" */
    ASK_FATBINS,  /* ; path -> offset and size of its fatbins' wrappers; for each fatbin its offset, the
                     names of its kernels and variables, and "" */
};

enum Level { LEVEL_CALLS, LEVEL_HASHES, LEVEL_FULL };
enum Scope { SCOPE_AUTO, SCOPE_ALL, SCOPE_REACHABLE };
enum Traits {
    TRAITS_COMPUTES = 1,
    TRAITS_SELECTED = 2,
    TRAITS_NOISE = 4,
    TRAITS_STACK = 8,
    TRAITS_STACK_IF_FAILED = 16,
    TRAITS_MERGED = 32,   /* it stands for many functions with one address */
    TRAITS_LOOKS_UP = 64, /* it is cuGetProcAddress */
    TRAITS_BLAS = 128,    /* what is allocated under it is cuBLAS's own */
};
enum StepKind { STEP_ALLOCATE, STEP_FREE, STEP_FOUND, STEP_UPLOAD, STEP_COPY, STEP_FILL };
enum MemoryKind { MEMORY_DEVICE, MEMORY_PINNED, MEMORY_MANAGED, MEMORY_GLOBAL, MEMORY_ARRAY };
enum Outcome {
    OUTCOME_CAPTURED = 1,
    OUTCOME_OVERLAPPED = 2,
    OUTCOME_HOST = 4,
    OUTCOME_PARTIAL_SCAN = 8,    /* only what is reachable was scanned */
    OUTCOME_UNPRINTED = 16, /* its printf text is not known */
    OUTCOME_STALE = 32,     /* some of its inputs could not be scanned */
    OUTCOME_TEXTURE = 64,   /* it may read a texture that the trace lacks */
};

/* The session is an array of words that all processes share: settings, then counters. */
enum Session {
    SESSION_LEVEL,
    SESSION_SCOPE,
    SESSION_NATIVE,
    SESSION_BY_KERNEL,
    SESSION_LAST,    /* the recorder forgets old pages */
    SESSION_SCRATCH, /* libraries' scratch space is stored too */
    SESSION_FIRST_LAUNCH, /* the window, counted from 1 */
    SESSION_LAST_LAUNCH,
    SESSION_TIMEOUT, /* nanoseconds that work may take before other work is let overlap it */
    SESSION_EPOCH,    /* `monotonic_ns` when the recording began */
    SESSION_BUDGET,   /* bytes left; negative once it is spent */
    SESSION_LAUNCHES,
    SESSION_CALLS,
    SESSION_STEPS,
    SESSION_THREADS,
    SESSION_STREAMS,
    SESSION_RANGES,
    SESSION_ALLOCATIONS,
    SESSION_TEXTURES,
    SESSION_SIZE,
};

/* A served device's capability follows the program's code until someone asks for it. This attribute of the
 * served driver's gives it without that effect. */
enum Attribute { ATTRIBUTE_PROVISIONAL_CAPABILITY = 23116 };

enum Limit { LIMIT_RING = 67108864, LIMIT_RING_HEADER = 4096, LIMIT_EVENT = 8388608, LIMIT_CONTENTS = 67108864 };

typedef struct {
    _Alignas(128) uint64_t written; /* bytes so far, ever */
    _Alignas(128) uint64_t read;
    uint64_t contents_read;
    _Alignas(LIMIT_RING_HEADER) uint8_t data[LIMIT_RING];
} Ring;
