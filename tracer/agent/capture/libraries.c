/* A math-library call that computes. It keeps other threads' work out from start to end, so that its steps
 * lie together, and what is reachable from its arguments is scanned first, so that it can be replayed as one
 * call.
 *
 * NVIDIA's libraries launch kernels, which have steps of their own. A served library, or a translation
 * layer's, does its work out of our sight, so its writes are looked for when it returns.
 */
#include "internal.h"

void emit_with_allocations(enum Event kind, const uint64_t *words, size_t word_count,
                           const PageList *reachable, bool all) {
    static Words ids;
    uint64_t message[16];
    memcpy(message, words, 8 * word_count);
    message[word_count] = all;
    ids.count = 0;
    if (!all)
        EACH(item, *reachable) PUSH(ids, item->allocation->id);
    emit(kind, message, word_count + 1, ids.items, 8 * ids.count);
}

static bool reachable_from(const LibraryCall *library, Scan *before, PageList *reachable) {
    const LibraryArguments *arguments = library->arguments;
    return find_reachable(arguments->words, 8 * arguments->count, NULL, libraries_work_unseen(), before,
                          reachable);
}

void begin_library_call(LibraryCall *library) {
    library->selected = library->arguments->selected;
    if (library->selected && in_window(session[SESSION_LAUNCHES] + 1)) {
        lock();
        library->earlier_holder = exclusive_thread;
        if ((library->watched = library->is_exclusive = wait_until_idle())) {
            PageList reachable = {0};
            Scan before = {library->call, .keep = KEEP_IN_BUDGET, .is_input = true};
            exclusive_thread = &thread;
            reachable_from(library, &before, &reachable);
            library->scans_fully = plan_full_scan(false, &before).private;
            free(reachable.items);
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
        PageList reachable = {0}; /* allocations may have come and gone */
        Scan after = {library->call, new_step(), output_policy(), .status = status};
        bool all = library->watched && reachable_from(library, NULL, &reachable);
        if (is_unseen && library->watched) scan_pages(reachable.items, reachable.count, &after);
        bool captured = library->watched && !after.status;
        if (is_unseen && !captured) generation++;
        emit_with_allocations(
            EVENT_LIBRARY,
            WORDS(after.step, library->call, node, library->arguments->call, thread.first_step, captured),
            &reachable, all);
        free(reachable.items);
    }
    if (library->is_exclusive) exclusive_thread = library->earlier_holder;
    unlock();
}
