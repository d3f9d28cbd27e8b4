/* A math-library call that computes, or that gives a handle its workspace. */
#include "internal.h"

void handle_set_workspace(Call *call) {
    uint64_t address = arg(call, call->hook->workspace), size = arg(call, call->hook->workspace + 1);
    if (proceed(call) || session[SESSION_LEVEL] == LEVEL_CALLS) return;
    lock();
    set_workspace(arg(call, 0), address, size);
    mark_scratch(address, size);
    unlock();
}

void handle_library_call(Call *call) {
    LibraryArguments arguments = {call->id, call->hook->function, call->hook->traits & TRAITS_SELECTED};
    arguments.count = MIN(COUNT(arguments.words), 6 + call->hook->stack_words);
    for (size_t i = 0; i < arguments.count; i++) arguments.words[i] = arg(call, i);
    if ((arguments.workspace = call->hook->workspace) >= 0 && session[SESSION_LEVEL] != LEVEL_CALLS) {
        lock();
        mark_scratch(arg(call, arguments.workspace), arg(call, arguments.workspace + 1));
        unlock();
    }
    LibraryCall library = {call->id, &arguments};
    begin_library_call(&library);
    lock();
    Words sizes = measure_captures();
    unlock();

    int status = proceed(call);

    lock();
    bool is_captured = label_new_nodes(&sizes, &arguments);
    unlock();
    free(sizes.items);
    bool is_unseen = !library.has_work && !status && libraries_work_unseen() && !is_captured;
    if (is_unseen && graph_captures) library.watched = false; /* waiting for it would spoil the capture */
    bool waits = is_unseen && !graph_captures && session[SESSION_LEVEL] != LEVEL_CALLS;
    end_library_call(&library, 0, is_unseen, waits ? CU(cuCtxSynchronize, 0) : 0);
}

/* The CTC loss takes its labels in host memory, and only its tensor's descriptor knows the size of the batch. */
uint8_t *find_host_arrays(const Call *call, size_t capacity, size_t *size) {
    enum { DESCRIPTOR = 1, FIRST_ARRAY = 3, LABELS = 0, LABEL_LENGTHS, INPUT_LENGTHS };
    if (strcmp(call->hook->name, "cudnnCTCLoss")) return NULL;
    void *describe = find_original(call->hook, "cudnnGetTensorNdDescriptor");
    int type, rank = 0, shape[3] = {0}, strides[3];
    uint64_t arguments[11] = {arg(call, DESCRIPTOR), COUNT(shape),     (uintptr_t)&type,
                              (uintptr_t)&rank,      (uintptr_t)shape, (uintptr_t)strides};
    if (!describe || !arguments[0] || call_untraced(describe, arguments) || rank != 3 || shape[1] <= 0) return NULL;

    size_t counts[] = {[LABEL_LENGTHS] = shape[1], [INPUT_LENGTHS] = shape[1]}, used = 0;
    for (size_t i = 0; i < counts[LABEL_LENGTHS]; i++) {
        int length;
        uint64_t address = arg(call, FIRST_ARRAY + LABEL_LENGTHS) + i * sizeof length;
        if (api_read(NULL, &length, address, sizeof length) < sizeof length || length < 0) return NULL;
        counts[LABELS] += length;
    }
    uint8_t *out = zeroed(capacity);
    for (unsigned slot = 0; slot < COUNT(counts); slot++)
        used += api_add_input(slot, arg(call, FIRST_ARRAY + slot), counts[slot] * sizeof(int), out + used,
                              capacity - used);
    *size = used;
    return out;
}
