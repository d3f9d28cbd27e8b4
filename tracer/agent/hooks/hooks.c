/* Every hooked call comes through dispatch(). It is logged as it enters and as it leaves, so the ring names
 * the call in flight however the process ends. A function's description is fetched at its first call: of the
 * thousands that are hooked, a program calls a few dozen.
 */
#include <pthread.h>

#include "convention.h"
#include "plans.h"
#include "stacks.h"
#include "this_process.h"

enum { BLOB_BYTES = 64 << 10, UNKNOWN_STACK_WORDS = 24 };

static Map stream_ids;
static pthread_mutex_t naming = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t ending_key;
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

static void end_thread(void *unused) { forget_stacks(); }

void prepare_hooks(void) {
    api_heap_start = heap_start();
    pthread_key_create(&ending_key, end_thread);
    start_capture();
    pthread_atfork(NULL, NULL, after_fork);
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
        hook->workspace = found.words[3] - 1;
        use_driver(hook);
        __atomic_store_n(&hook->function, found.words[0], __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&naming);
    return recording;
}

static void begin_thread(void) {
    pthread_setspecific(ending_key, &thread);
    find_stack(&thread.stack_low, &thread.stack_high);
    thread.id = next_id(SESSION_THREADS);
    emit(EVENT_THREAD, WORDS(thread.id, thread_id()), NULL, 0);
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

/* An optimised library has one body for many names. A direct call is named by the import
 * that its caller went through. */
static Hook *hook_called(Hook *merged, uintptr_t return_address) {
    uint64_t offset;
    char *path = locate_code(return_address, &offset);
    if (!path) return merged;
    Answer callee = ask(ASK_CALLEE, WORDS(offset), path, strlen(path), NULL, 0);
    Hook *called = merged;
    for (Hook *alias = merged; callee.block && alias && alias->target == merged->target; alias = alias->next)
        if (!strcmp(alias->name, callee.bytes) && (alias->function || describe(alias))) called = alias;
    free(callee.block), free(path);
    return called;
}

static inline void run(Call *call) {
    const Hook *hook = call->hook;
    if (hook->handler && !thread.in_handler) {
        thread.in_handler = true;
        run_handler(call);
        thread.in_handler = false;
    } else if (hook->traits & TRAITS_COMPUTES && !library_call) {
        handle_library_call(call);
    } else if (hook->workspace >= 0 && !(hook->traits & TRAITS_COMPUTES)) {
        handle_set_workspace(call);
    } else if (hook->traits & TRAITS_LOOKS_UP) {
        uint64_t arguments[4];
        memcpy(arguments, call->registers->frame.gpr, sizeof arguments);
        void **entry = (void **)arguments[1];
        if (!proceed(call) && arguments[0] && entry && *entry)
            *entry = thunk_for_entry_point(hook->file, *entry, (char *)arguments[0], arguments[2], arguments[3]);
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
    if (!thread.id) begin_thread();
    ApiFrame *frame = &registers->frame;
    if (hook->traits & TRAITS_MERGED) hook = hook_called(hook, above_return_address(frame->stack)[-1]);
    frame->stack_low = thread.stack_low, frame->stack_high = thread.stack_high;
    const ApiPlan *plan = hook->plan;
    uint64_t stream =
        hook->stream < 0 ? 0 : stream_id(explicit_stream(hook, api_word(plan, frame, hook->stream)));
    uint64_t parent = thread.call, start = now();
    Call call = {hook, registers, thread.call = next_id(SESSION_CALLS), 0};
    size_t more = 0;
    uint8_t *arrays = plan && hook->traits & TRAITS_COMPUTES ? find_host_arrays(&call, BLOB_BYTES, &more) : NULL;
    OpenEvent event = begin_event(8, BLOB_BYTES + more);
    if (event.header) {
        uint64_t *words = event.words;
        words[0] = call.id, words[1] = parent, words[2] = thread.depth, words[3] = thread.id;
        words[4] = hook->function, words[5] = start, words[6] = stream, words[7] = thread.range;
        size_t size = plan ? api_enter(plan, frame, event.bytes, BLOB_BYTES) : 0;
        if (arrays) memcpy(event.bytes + size, arrays, more);
        end_event(event, EVENT_ENTER, size + more);
    }
    if (arrays) free(arrays);

    bool has_stack = !parent && hook->traits & TRAITS_STACK; /* before the call, which may never return */
    if (has_stack) send_stack(call.id, (uintptr_t)above_return_address(frame->stack));

    bool was_in_blas = thread.in_blas;
    thread.in_blas |= (hook->traits & TRAITS_BLAS) != 0;
    thread.depth++;
    run(&call);
    if (!connected) return; /* it forked, and this is the child */
    thread.depth--;
    thread.call = parent, thread.in_blas = was_in_blas;

    uint64_t duration = now() - start, result = registers->result[0];
    if (plan && plan->returns == API_RETURNS_FLOATS) result = (uintptr_t)&registers->result[2];
    int64_t status = plan ? api_status(plan, result) : 0;
    if ((event = begin_event(3, BLOB_BYTES)).header) {
        event.words[0] = call.id, event.words[1] = duration, event.words[2] = status;
        end_event(event, EVENT_LEAVE, plan ? api_exit(plan, frame, result, event.bytes, BLOB_BYTES) : 0);
    }
    wants_stack |= (hook->traits & (status ? TRAITS_STACK | TRAITS_STACK_IF_FAILED : TRAITS_STACK)) != 0;
    if (!parent && wants_stack) {
        wants_stack = false;
        if (!has_stack) send_stack(call.id, (uintptr_t)above_return_address(frame->stack));
    }
    if (!hook->file->versioned && !parent && !status && !(hook->traits & TRAITS_NOISE)) {
        untraced = true;
        send_version(hook);
        untraced = false;
    }
    errno = program_errno;
}
