/* Every hooked call comes through dispatch(). It is logged as it enters and as it leaves, so the ring names
 * the call in flight however the process ends. A function's description is fetched at its first call: of the
 * thousands that are hooked, a program calls a few dozen.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "handlers/handlers.h"
#include "hooks.h"
#include "stacks.h"

enum { BLOB_BYTES = 64 << 10, UNKNOWN_STACK_WORDS = 24 };

extern const char thunks[];

static Hook hooks[MOST_HOOKS];
static size_t hook_count;
static const File *driver;
static Map stream_ids;
static pthread_mutex_t naming = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t blob_key;
static __thread bool wants_stack; /* of the outermost call, for the sake of one inside it */

/* The child is a process of its own in the trace. CUDA's objects are of no use to it. */
static void after_fork(void) {
    naming = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    stream_ids = (Map){0};
    forget_stacks();
    channel_after_fork();
    tables_after_fork();
    capture_after_fork();
}

static void end_thread(void *blob) {
    free(blob);
    thread.blob = NULL;
    forget_stacks();
}

/* `start_brk`, the 47th field; 0 if the system does not say. */
static uintptr_t heap_start(void) {
    char text[2048] = "";
    int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    const char *at = read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(file);
    for (int field = 2; at && field < 47; field++) at = strchr(at + 1, ' ');
    return at ? strtoul(at, NULL, 10) : 0;
}

static void prepare(void) {
    api_heap_start = heap_start();
    pthread_key_create(&blob_key, end_thread);
    start_capture();
    pthread_atfork(NULL, NULL, after_fork);
}

/* A file that is loaded again gets its old hooks. */
static File *file_for(uint64_t id, size_t count) {
    for (size_t at = 0; at < hook_count; at += hooks[at].file->count)
        if (hooks[at].file->unloaded && hooks[at].file->id == id) return hooks[at].file;
    if (hook_count + count > MOST_HOOKS) return NULL;
    if (!hook_count) prepare();
    hook_count += count;
    return copy_of(&(File){id, hooks + hook_count - count, count}, sizeof(File));
}

/* The hooks that a newly loaded file needs, as a list for hooks.js to install. */
EXPORTED Hook *zluda_trace_plan(const char *path, uint64_t base) {
    Answer plan = ask(ASK_PLAN, WORDS(base), path, strlen(path), NULL, 0);
    size_t count = plan.block ? plan.words[1] : 0;
    File *file = count ? file_for(plan.words[0], count) : NULL;
    if (!file) {
        if (count && connect_to_recorder())
            note_gap("%s was not traced: too many CUDA libraries were loaded", path);
        free(plan.block);
        return NULL;
    }
    free(file->names);
    file->names = plan.block, file->unloaded = false;
    const uint64_t *extents = (const uint64_t *)plan.bytes;
    const char *name = plan.bytes + 16 * count;
    for (size_t i = 0; i < count; i++, name += strlen(name) + 1)
        file->hooks[i] = (Hook){.target = (void *)extents[2 * i],
                                .thunk = (void *)(thunks + THUNK_BYTES * (file->hooks + i - hooks)),
                                .next = i + 1 < count ? &file->hooks[i + 1] : NULL,
                                .size = extents[2 * i + 1],
                                .name = name,
                                .file = file};
    return file->hooks;
}

/* The first offset past 0 that the function may jump to. Any bytes that look like a jump are taken for one.
 */
EXPORTED unsigned zluda_trace_first_jump_target(const Hook *hook) {
    const uint8_t *code = hook->target;
    int64_t first = INT32_MAX;
    for (int64_t at = 0; at + 2 <= (int64_t)hook->size; at++) {
        int64_t jump_target = 0;
        int32_t far;
        if (code[at] == 0xEB || code[at] >> 4 == 7) jump_target = at + 2 + (int8_t)code[at + 1];
        if (at + 5 <= (int64_t)hook->size &&
            (code[at] == 0xE9 || (at && code[at - 1] == 0x0F && code[at] >> 4 == 8)))
            memcpy(&far, code + at + 1, sizeof far), jump_target = at + 5 + far;
        if (jump_target > 0) first = MIN(first, jump_target);
    }
    return first;
}

EXPORTED void zluda_trace_refused(Hook *hook) {
    if (connect_to_recorder()) emit(EVENT_UNHOOKED, NULL, 0, hook->name, strlen(hook->name));
}

EXPORTED int zluda_trace_map_placeholder(void *base, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    void *placeholder = mmap(base, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (placeholder != base && placeholder != MAP_FAILED) munmap(placeholder, size);
    return placeholder == base;
}

EXPORTED void zluda_trace_unloaded(Hook *first, void *base, size_t size) {
    munmap(base, size);
    first->file->unloaded = true;
    if (first->file == driver) driver = NULL, memset(driver_functions, 0, sizeof driver_functions);
}

#define AS_NAME(name) #name,
static const char *const NAMES[] = {DRIVER_FUNCTIONS(AS_NAME)};

static void use_driver(const Hook *hook) {
    if (hook->file == driver || !hook->handler || !find_original(hook, "cuInit")) return;
    driver = hook->file;
    for (size_t i = 0; i < COUNT(NAMES); i++) driver_functions[i] = find_original(hook, NAMES[i]);
}

static bool describe(Hook *hook) {
    size_t length = strlen(hook->name);
    pthread_mutex_lock(&naming);
    Answer found =
        hook->function ? (Answer){0} : ask(ASK_FUNCTION, WORDS(hook->file->id), hook->name, length, NULL, 0);
    if (found.block) {
        const char *suffix = hook->name + (length > 5 ? length - 5 : 0);
        hook->per_thread = !strcmp(suffix, "_ptsz") || !strcmp(suffix, "_ptds");
        hook->handler = handler_of(hook->name, hook->per_thread ? length - 5 : length);
        hook->plan = found.size ? (const ApiPlan *)found.bytes : NULL;
        bool is_known = found.size && !(found.words[2] & TRAITS_MERGED);
        hook->stack_words = is_known ? hook->plan->stack_words : UNKNOWN_STACK_WORDS;
        hook->stream = found.words[1] - 1;
        hook->traits = found.words[2];
        use_driver(hook);
        __atomic_store_n(&hook->function, found.words[0], __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&naming);
    return recording;
}

static void begin_thread(void) {
    if (!thread.blob) pthread_setspecific(blob_key, thread.blob = resized(NULL, BLOB_BYTES));
    if (thread.id) return;
    pthread_attr_t attributes;
    void *low;
    size_t size;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        if (!pthread_attr_getstack(&attributes, &low, &size))
            thread.stack_low = (uintptr_t)low, thread.stack_high = (uintptr_t)low + size;
        pthread_attr_destroy(&attributes);
    }
    thread.id = next_id(SESSION_THREADS);
    emit(EVENT_THREAD, WORDS(thread.id, syscall(SYS_gettid)), NULL, 0);
}

static uint64_t stream_id(Handle stream) {
    if (thread.last_stream_id && thread.last_stream == stream) return thread.last_stream_id;
    pthread_mutex_lock(&naming);
    uint64_t id = (uint64_t)map_get(&stream_ids, stream + 1);
    if (!id) {
        map_set(&stream_ids, stream + 1, (void *)(id = next_id(SESSION_STREAMS)));
        emit(EVENT_STREAM, WORDS(id, stream), NULL, 0);
    }
    pthread_mutex_unlock(&naming);
    thread.last_stream = stream;
    return thread.last_stream_id = id;
}

/* Asked only once the library has shown that it works, since asking may initialise it. */
static void send_version(const Hook *hook) {
    static const char *const BY_PART[] = {"cublasGetProperty",   "cublasLtGetProperty", "cufftGetProperty",
                                          "cusparseGetProperty", "curandGetProperty",   "cusolverGetProperty",
                                          "cudnnGetProperty"};
    int parts[3] = {0}, (*function)(uint64_t, int *);
    const char *asked = NULL;
    hook->file->versioned = true;
    if ((function = find_original(hook, "cudaRuntimeGetVersion")) && !function((uint64_t)parts, NULL)) {
        asked = "cudaRuntimeGetVersion";
        parts[1] = parts[0] % 1000 / 10, parts[0] /= 1000;
    } else if ((function = find_original(hook, "nvrtcVersion")) && !function((uint64_t)parts, parts + 1)) {
        asked = "nvrtcVersion";
    }
    for (size_t i = 0; i < COUNT(BY_PART) && !asked; i++)
        if ((function = find_original(hook, BY_PART[i])) && !function(0, parts) && !function(1, parts + 1))
            asked = BY_PART[i], function(2, parts + 2);
    if (asked) emit(EVENT_VERSION, WORDS(hook->file->id, parts[0], parts[1], parts[2]), asked, strlen(asked));
}

/* An optimised library has one body for many names. A caller of cuGetProcAddress is given the thunk of the name
 * that it asked for, so that its calls are logged under that name. */
static void name_entry_point(const File *file, const uint64_t *arguments) {
    const char *symbol = (const char *)arguments[0];
    void **entry = (void **)arguments[1];
    const Hook *hook = file->hooks, *end = hook + file->count;
    while (hook + 1 < end && (hook->target != *entry || hook[1].target != *entry)) hook++;
    if (hook + 1 == end || !hook->original) return;
    Answer export =
        ask(ASK_EXPORT, WORDS((uint32_t)arguments[2], arguments[3]), symbol, strlen(symbol), NULL, 0);
    for (; export.block && hook < end && hook->target == *entry; hook++)
        if (!strcmp(hook->name, export.bytes)) *entry = hook->thunk;
    free(export.block);
}

static inline void run(Call *call) {
    const Hook *hook = call->hook;
    if (hook->handler && !thread.in_handler) {
        thread.in_handler = true;
        run_handler(call);
        thread.in_handler = false;
    } else if (hook->traits & TRAITS_COMPUTES && !library_call) {
        handle_library_call(call);
    } else if (hook->traits & TRAITS_LOOKS_UP) {
        uint64_t arguments[4];
        memcpy(arguments, call->registers->frame.gpr, sizeof arguments);
        if (!proceed(call) && arguments[0] && arguments[1]) name_entry_point(hook->file, arguments);
    } else {
        proceed(call);
    }
}

void dispatch(uint32_t index, Registers *registers) {
    Hook *hook = &hooks[index];
    program_errno = errno;
    if (!recording || untraced ||
        (!__atomic_load_n(&connected, __ATOMIC_ACQUIRE) && !connect_to_recorder()) ||
        (!__atomic_load_n(&hook->function, __ATOMIC_ACQUIRE) && !describe(hook))) {
        invoke(hook->original, registers, hook->function ? hook->stack_words : UNKNOWN_STACK_WORDS);
        return;
    }
    if (!thread.id || !thread.blob) begin_thread();
    ApiFrame *frame = &registers->frame;
    frame->stack_low = thread.stack_low, frame->stack_high = thread.stack_high;
    const ApiPlan *plan = hook->plan;
    size_t size = plan ? api_enter(plan, frame, thread.blob, BLOB_BYTES) : 0;
    uint64_t stream =
        hook->stream < 0 ? 0 : stream_id(explicit_stream(hook, api_word(plan, frame, hook->stream)));
    uint64_t parent = thread.call, start = now();
    Call call = {hook, registers, thread.call = next_id(SESSION_CALLS), 0};
    emit(EVENT_ENTER,
         WORDS(call.id, parent, thread.depth, thread.id, hook->function, start, stream, thread.range),
         thread.blob, size);

    bool has_stack = !parent && hook->traits & TRAITS_STACK; /* before the call, which may never return */
    if (has_stack) send_stack(call.id, (uintptr_t)frame->stack);

    thread.depth++;
    run(&call);
    if (!connected) return; /* it forked, and this is the child */
    thread.depth--;
    thread.call = parent;

    uint64_t duration = now() - start, result = registers->result[0];
    if (plan && plan->returns == API_RETURNS_FLOATS) result = (uintptr_t)&registers->result[2];
    int64_t status = plan ? api_status(plan, result) : 0;
    size = plan ? api_exit(plan, frame, result, thread.blob, BLOB_BYTES) : 0;
    emit(EVENT_LEAVE, WORDS(call.id, duration, status), thread.blob, size);
    wants_stack |= (hook->traits & (status ? TRAITS_STACK | TRAITS_STACK_IF_FAILED : TRAITS_STACK)) != 0;
    if (!parent && wants_stack) {
        wants_stack = false;
        if (!has_stack) send_stack(call.id, (uintptr_t)frame->stack);
    }
    if (!hook->file->versioned && !parent && !status && !(hook->traits & TRAITS_NOISE)) {
        untraced = true;
        send_version(hook);
        untraced = false;
    }
    errno = program_errno;
}
