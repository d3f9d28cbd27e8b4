/* A math-library call that computes. It keeps the turn from start to end, so that its steps lie together, and
 * what its arguments reach is examined first, so that it can be replayed as one call.
 *
 * NVIDIA's libraries launch kernels, which have steps of their own. A served library does its work out of our
 * sight, so its writes are looked for when it returns.
 */
#include "internal.h"

void emit_with_reach(enum Event kind, const uint64_t *words, size_t word_count, const PageList *reach,
                     bool all) {
    static Words ids;
    uint64_t message[16];
    memcpy(message, words, 8 * word_count);
    message[word_count] = all;
    ids.count = 0;
    if (!all)
        EACH(item, *reach) PUSH(ids, item->allocation->id);
    emit(kind, message, word_count + 1, ids.items, 8 * ids.count);
}

static bool reach_of(const LibraryCall *library, Finding *before, PageList *reach) {
    const LibraryArguments *arguments = library->arguments;
    return find_reach(arguments->words, 8 * arguments->count, NULL, !session[SESSION_NATIVE], before, reach);
}

void begin_library_call(LibraryCall *library) {
    library->selected = library->arguments->selected;
    if (library->selected && in_window(session[SESSION_LAUNCHES] + 1)) {
        lock();
        library->earlier_holder = turn_holder;
        if ((library->watched = library->has_turn = take_turn())) {
            PageList reach = {0};
            Finding before = {library->call, .keep = KEEP_IN_BUDGET, .is_input = true};
            turn_holder = &thread;
            reach_of(library, &before, &reach);
            library->sweeps = plan_sweep(false, &before).private;
            free(reach.items);
        }
        unlock();
    }
    library_call = library, thread.first_step = 0;
}

/* `is_unseen` says that it has done work with no steps, which ended with `status`. */
void end_library_call(LibraryCall *library, uint32_t node, bool is_unseen, int status) {
    library_call = NULL;
    lock();
    if (library->has_work || is_unseen) {
        PageList reach = {0}; /* allocations may have come and gone */
        Finding after = {library->call, new_step(), output_policy(), .status = status};
        bool all = library->watched && reach_of(library, NULL, &reach);
        if (is_unseen && library->watched) examine(reach.items, reach.count, &after);
        bool captured = library->watched && !after.status;
        if (is_unseen && !captured) era++;
        emit_with_reach(EVENT_LIBRARY,
                        WORDS(after.step, library->call, node, library->arguments->call, thread.first_step, captured),
                        &reach, all);
        free(reach.items);
    }
    if (library->has_turn) turn_holder = library->earlier_holder;
    unlock();
}
