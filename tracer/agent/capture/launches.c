/* A kernel launch: the memory that it can write is scanned before and after. */
#include "internal.h"

bool is_watched(const Kernel *kernel, uint64_t launch) {
    return in_window(launch) && (kernel->selected || (library_call && library_call->selected));
}

void emit_launch(const Work *work, uint64_t step, const Launch *launch) {
    const uint32_t *grid = launch->grid, *block = launch->block, *cluster = launch->cluster;
    next_id(SESSION_LAUNCHES);
    emit(EVENT_LAUNCH,
         WORDS(step, work->call, work->node, work->watched, launch->kernel->id, grid[0], grid[1], grid[2],
               block[0], block[1], block[2], launch->shared, launch->cooperative, cluster[0], cluster[1],
               cluster[2]),
         launch->parameters, launch->size);
}

enum Keep output_policy(void) { return session[SESSION_LEVEL] == LEVEL_FULL ? KEEP_IN_BUDGET : KEEP_NOTHING; }

/* False if it has none. */
static bool list_launch_footprint(const Launch *launch, PageList *pages) {
    Footprint own = {0};
    bool of_library = library_call && library_call->is_bounded;
    bool is_bounded = of_library || find_launch_footprint(launch, &own);
    if (is_bounded) list_footprint(of_library ? &library_call->footprint : &own, pages);
    if (of_library) list_library_memory(launch->kernel->module, pages);
    free(own.items);
    return is_bounded;
}

/* What the trace may be wrong about cannot show what a launch changed. */
static bool has_stale_memory(const PageList *list) {
    EACH(item, *list)
        if (is_stale(item->allocation)) return true;
    return false;
}

int run_launch(Work work, const Launch *launch, Issue *issue, void *argument) {
    const Module *module = launch->kernel->module;
    work.context = launch->context;
    work.watched = is_watched(launch->kernel, session[SESSION_LAUNCHES] + 1);
    work.computes = true;
    /* Text comes out when a stream is waited for, and a graph's cannot be until its last node. */
    work.prints = module->prints && !work.mailbox;
    if (module->prints && work.mailbox) work.caveats |= OUTCOME_UNPRINTED;
    work.keep = output_policy();
    release_printed();
    begin_work(&work);
    PageList reachable = {0}, footprint = {0};
    Scan before = {work.call, .keep = KEEP_IN_BUDGET, .is_input = true};
    bool all = work.watched && find_reachable(launch->parameters, launch->size, module, false,
                                              work.alone ? &before : NULL, &reachable);
    if (work.watched) {
        if (work.alone && list_launch_footprint(launch, &footprint)) work.footprint = &footprint;
        work.full_scan =
            plan_full_scan(!launch->kernel->had_full_scan, work.footprint, work.alone ? &before : NULL);
        if (has_stale_memory(&footprint)) work.footprint = NULL;
        launch->kernel->had_full_scan |= work.full_scan.private;
        EACH(texture, textures)
            if (texture->is_unknown) work.caveats |= OUTCOME_TEXTURE;
        EACH(item, reachable)
            if (!work.alone && !item->allocation->shared && !item->allocation->watched &&
                is_stale(item->allocation))
                work.caveats |= OUTCOME_STALE;
    }
    watch(&work, &reachable, all);
    free(reachable.items), free(footprint.items);

    int status = issue(argument);
    lock();
    uint64_t step = status ? 0 : new_step();
    if (step) emit_launch(&work, step, launch);
    end_work(&work, step);
    return status;
}
