/* Copies and fills. Each is brought to one form: rows and slices, between two pitched places. One that ends
 * in memory that kernels cannot reach changes nothing that we keep, and has no step.
 */
#include "internal.h"

static uint64_t span_of(const Place *place, const uint64_t extent[3]) {
    return (extent[2] - 1) * place->slice + (extent[1] - 1) * place->pitch + extent[0];
}

static bool is_tracked(const Transfer *transfer) {
    const uint64_t *extent = transfer->extent;
    return extent[0] && extent[1] && extent[2] && transfer->to.address &&
           first_within(transfer->to.address, span_of(&transfer->to, extent));
}

static enum StepKind kind_of(const Transfer *transfer) {
    return transfer->pattern_bytes                 ? STEP_FILL
           : allocation_at(transfer->from.address) ? STEP_COPY
                                                   : STEP_UPLOAD;
}

/* The pages under some bytes, of all allocations or of those that may differ from the trace. */
static void add_pages(PageList *list, uint64_t address, uint64_t size, bool only_stale) {
    for (size_t i = allocation_index(address); i < allocations.count; i++) {
        Allocation *allocation = allocations.items[i];
        if (allocation->address >= address + size) break;
        if (!only_stale || is_stale(allocation)) PUSH(*list, pages_under(allocation, address, size));
    }
}

static bool is_page_edge(uint64_t address, const Allocation *allocation) {
    return !allocation || (address - allocation->address) % PAGE == 0 ||
           address == allocation->address + allocation->size;
}

/* What the transfer reads, and the pages that it writes only a part of. */
static void scan_inputs(const Transfer *transfer, Scan *before) {
    PageList list = {0};
    const uint64_t *extent = transfer->extent;
    uint64_t start = transfer->to.address, size = span_of(&transfer->to, extent), end = start + size;
    if (kind_of(transfer) == STEP_COPY)
        add_pages(&list, transfer->from.address, span_of(&transfer->from, extent), true);
    if (size != extent[0] * extent[1] * extent[2]) {
        add_pages(&list, start, size, true);
    } else {
        if (!is_page_edge(start, allocation_at(start))) add_pages(&list, start, 1, true);
        if (!is_page_edge(end, allocation_at(end - 1))) add_pages(&list, end - 1, 1, true);
    }
    scan_pages(list.items, list.count, before);
    free(list.items);
}

/* Gives its step, or 0 if it has none. The lock is held. */
uint64_t emit_transfer(const Work *work, const Transfer *transfer) {
    if (!is_tracked(transfer)) return 0;
    uint64_t step = new_step();
    const uint64_t *extent = transfer->extent;
    const Place *to = &transfer->to, *from = &transfer->from;
    emit(EVENT_TRANSFER,
         WORDS(step, work->call, work->node, work->watched, kind_of(transfer), extent[0], extent[1],
               extent[2], to->address, to->pitch, to->slice, from->address, from->pitch, from->slice),
         &transfer->pattern, transfer->pattern_bytes);
    return step;
}

/* The writes of several transfers that one call makes are all on the last. */
int run_transfers(Work work, const Transfer *transfers, size_t count, Issue *issue, void *argument) {
    bool tracked = false;
    lock();
    work.context = current_context();
    work.keep = output_policy();
    for (size_t i = 0; i < count; i++) {
        tracked |= is_tracked(&transfers[i]);
        if (kind_of(&transfers[i]) != STEP_COPY) work.keep = KEEP_ALWAYS;
    }
    unlock();
    if (!tracked) return issue(argument);
    work.watched = in_window(session[SESSION_LAUNCHES] + 1) &&
                   (!session[SESSION_BY_KERNEL] || (library_call && library_call->selected));
    work.writes_arrays = true;
    begin_work(&work);
    PageList written = {0};
    Scan before = {work.call, .keep = KEEP_IN_BUDGET, .is_input = true};
    for (const Transfer *each = transfers; work.watched && each < transfers + count; each++) {
        if (!is_tracked(each)) continue;
        if (work.alone) scan_inputs(each, &before);
        add_pages(&written, each->to.address, span_of(&each->to, each->extent), false);
    }
    watch(&work, &written, false);
    free(written.items);

    int status = issue(argument);
    lock();
    uint64_t last = 0;
    for (size_t i = 0; !status && i < count; i++) {
        uint64_t step = emit_transfer(&work, &transfers[i]);
        if (step) last = step;
    }
    end_work(&work, last);
    return status;
}
