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
    LibraryArguments arguments = *library->arguments;
    if (arguments.workspace >= 0) {
        const Allocation *workspace = allocation_at(arguments.words[arguments.workspace]);
        if (workspace && workspace->is_scratch) arguments.words[arguments.workspace] = 0; /* it is no input */
    }
    return find_reachable(arguments.words, 8 * arguments.count, NULL, libraries_work_unseen(), before, reachable);
}

void begin_library_call(LibraryCall *library) {
    library->selected = library->arguments->selected;
    if (library->selected && in_window(session[SESSION_LAUNCHES] + 1)) {
        lock();
        library->earlier_holder = exclusive_thread;
        if ((library->watched = library->is_exclusive = wait_until_idle())) {
            PageList reachable = {0}, footprint = {0};
            Scan before = {library->call, .keep = KEEP_IN_BUDGET, .is_input = true};
            exclusive_thread = &thread;
            if (session[SESSION_LAST]) emit(EVENT_IN_LIBRARY, WORDS(1), NULL, 0);
            reachable_from(library, &before, &reachable);
            library->is_bounded = find_library_footprint(library, &library->footprint);
            if (library->is_bounded) list_footprint(&library->footprint, &footprint);
            library->scans_fully = plan_full_scan(false, library->is_bounded ? &footprint : NULL, &before).private;
            free(reachable.items), free(footprint.items);
        }
        unlock();
    }
    library_call = library, thread.first_step = 0;
}

static void scan_unseen_work(const LibraryCall *library, const PageList *reachable, Scan *after) {
    PageList list = {0};
    EACH(item, *reachable)
        if (!library->is_bounded || item->allocation->shared) PUSH(list, *item);
    if (library->is_bounded) list_footprint(&library->footprint, &list);
    scan_pages(list.items, list.count, after);
    free(list.items);
}

/* `is_unseen` says that it has done work with no steps, which ended with `status`. */
void end_library_call(LibraryCall *library, uint32_t node, bool is_unseen, int status) {
    library_call = NULL;
    lock();
    if (library->has_work || is_unseen) {
        PageList reachable = {0}; /* allocations may have come and gone */
        Scan after = {library->call, new_step(), output_policy(), .status = status};
        bool all = library->watched && reachable_from(library, NULL, &reachable);
        if (is_unseen && library->watched) scan_unseen_work(library, &reachable, &after);
        bool captured = library->watched && !after.status;
        if (is_unseen && !captured) generation++;
        emit_with_allocations(
            EVENT_LIBRARY,
            WORDS(after.step, library->call, node, library->arguments->call, thread.first_step, captured),
            &reachable, all);
        free(reachable.items);
    }
    free(library->footprint.items);
    if (library->is_exclusive && session[SESSION_LAST]) emit(EVENT_IN_LIBRARY, WORDS(0), NULL, 0);
    if (library->is_exclusive) exclusive_thread = library->earlier_holder;
    unlock();
}
