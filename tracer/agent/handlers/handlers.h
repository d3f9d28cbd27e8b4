/* What each CUDA call means for the tables and for capture. Most calls mean nothing, and have no handler.
 * Each file here ends with a table of the calls that it handles.
 */
#pragma once
#include <errno.h>

#include "capture/capture.h"
#include "marshal.h"
#include "registers.h"

typedef struct Call Call;

enum When {
    AROUND, /* the handler must call proceed() or answer() once. The others run with the lock held */
    AFTER,  /* if the call succeeded */
    BEFORE,
    BEFORE_WHEN_IDLE, /* once the watched work has had time to end */
};

typedef struct {
    const char *name; /* the export, less _ptds or _ptsz */
    void (*handle)(Call *);
    int variant;
    enum When when;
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
    int workspace; /* the parameter that points to one, before its size, or -1 */
    bool per_thread;
    const ApiPlan *plan;
    const Handler *handler;
} Hook;

struct Call {
    const Hook *hook;
    Registers *registers;
    uint64_t id;
    int variant;
};

typedef struct File {
    uint64_t id;
    Hook *hooks;
    size_t count;
    void *names;
    bool versioned, unloaded;
} File;

extern __thread int program_errno;

const Handler *handler_of(const char *name, size_t length);
void run_handler(Call *call);
void handle_library_call(Call *call);
void handle_set_workspace(Call *call);
/* More of the blob, which the caller frees, or NULL. It may call the library. */
uint8_t *find_host_arrays(const Call *call, size_t capacity, size_t *size);
void *find_original(const Hook *hook,
                    const char *name); /* the original of a function in the same file, or NULL */

/* Runs the original, and gives its status. */
static inline int proceed(Call *call) {
    errno = program_errno;
    invoke(call->hook->original, call->registers, call->hook->stack_words);
    program_errno = errno;
    return call->registers->result[0];
}

static inline Handle explicit_stream(const Hook *hook, Handle stream) {
    return !stream && hook->per_thread ? PER_THREAD_STREAM : stream;
}
