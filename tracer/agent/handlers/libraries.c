/* A math-library call that computes. */
#include "internal.h"

void handle_library_call(Call *call) {
    LibraryArguments arguments = {call->id, call->hook->traits & TRAITS_SELECTED};
    arguments.count = MIN(COUNT(arguments.words), 6 + call->hook->stack_words);
    for (size_t i = 0; i < arguments.count; i++) arguments.words[i] = arg(call, i);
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
