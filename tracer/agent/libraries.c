/* A math-library call that computes. It keeps the turn from start to end, so that its steps lie together, and
 * what its arguments reach is examined first, so that it can be replayed as one call.
 *
 * NVIDIA's libraries launch kernels, which have steps of their own. A served library does its work out of our
 * sight, so its writes are looked for when it returns.
 */
#include "agent.h"

const Thread *library_thread;

void emit_with_reach(enum Event kind, const uint64_t *words, size_t word_count, const PageList *reach,
                     bool all) {
    static Words ids;
    uint64_t message[8];
    memcpy(message, words, 8 * word_count);
    message[word_count] = all;
    ids.count = 0;
    if (!all)
        EACH(item, *reach) PUSH(ids, item->allocation->id);
    emit(kind, message, word_count + 1, ids.items, 8 * ids.count);
}

static bool reach_of(const Call *call, Finding *before, PageList *reach) {
    uint64_t words[6 + 64];
    size_t count = MIN(COUNT(words), 6 + call->hook->stack_words);
    for (size_t i = 0; i < count; i++) words[i] = arg(call, i);
    return find_reach(words, 8 * count, NULL, !session[SESSION_NATIVE], before, reach);
}

void handle_library_call(Call *call) {
    LibraryCall library = {.selected = call->hook->traits & TRAITS_SELECTED};
    bool watched = library.selected && in_window(session[SESSION_LAUNCHES] + 1), all = false,
         has_turn = false;
    PageList reach = {0};
    if (watched) {
        lock();
        watched = has_turn = take_turn();
        if (has_turn) {
            library_thread = &thread;
            reach_of(call, &(Finding){call->id, .keep = KEEP_IN_BUDGET, .is_input = true}, &reach);
        }
        unlock();
    }
    thread.library = &library;
    int status = proceed(call);
    thread.library = NULL;

    bool unseen = !library.has_work && !status && !session[SESSION_NATIVE] && !graph_captures;
    int fault = unseen && session[SESSION_LEVEL] != LEVEL_CALLS ? CU(cuCtxSynchronize, 0) : 0;
    lock();
    if (library.has_work || unseen) {
        Finding after = {call->id, new_step(), output_policy(), .status = fault};
        reach.count = 0; /* allocations may have come and gone */
        if (watched) all = reach_of(call, NULL, &reach);
        if (unseen && watched) examine(reach.items, reach.count, &after);
        if (unseen && !watched) era++;
        uint64_t first = library.first_step ? library.first_step : after.step;
        emit_with_reach(EVENT_LIBRARY, WORDS(after.step, call->id, first, watched && !after.status), &reach,
                        all);
    }
    if (has_turn) library_thread = NULL;
    unlock();
    free(reach.items);
}
