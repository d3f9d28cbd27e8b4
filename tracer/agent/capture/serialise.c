/* Work is serialised, so that each write can be attributed to one piece of it.
 *
 * Work begins when all earlier work is over; its inputs are scanned, it is issued, we wait for it, and its
 * outputs are scanned. But work may be waiting for other work, or for the host. So no wait of ours is longer
 * than the session's timeout: after that, work is let overlap, and what overlaps is scanned as one group
 * when all of it is over. Work that we did not see to its end is followed by an event, its *marker*.
 */
#include "internal.h"

/* Nanoseconds. A stream that is held up for longer awaits the program. */
enum { LONGEST_HOST_WORK = 2000000000 };

typedef struct {
    const Context *context;
    Handle stream, event;
    const Thread *thread; /* for a per-thread stream */
    bool armed;
} Marker;

static struct {
    int issuing; /* pieces of work between begin_work() and end_work() */
    uint64_t call, last_step;
    PageList watched, footprint;
    bool is_bounded; /* it is one piece of work, which writes no device memory outside `footprint` */
    bool open, all, overlapped, late, prints, writes_arrays, computes;
    bool is_opaque; /* work with no steps of its own had a part in it */
    FullScan full_scan;
    uint64_t generation;
    int caveats; /* an Outcome */
    enum Keep keep;
    int status;
} group;

static VECTOR(Marker) markers;
static bool timed_out;  /* a wait has run out, and the device has not been idle since */
static bool host_works; /* streams may hold host functions, whose stores are a kernel's inputs */
const Thread *exclusive_thread;
__thread LibraryCall *library_call;
int window_ranges_open;

bool in_window(uint64_t launch) {
    if (session[SESSION_LEVEL] == LEVEL_CALLS) return false;
    if (*window_range) return window_ranges_open;
    return (int64_t)launch >= session[SESSION_FIRST_LAUNCH] &&
           (int64_t)launch <= session[SESSION_LAST_LAUNCH];
}

static int query(int function, Handle handle) {
    int mode = relax_capture_mode(graph_captures);
    int status = call_driver(function, (uint64_t[11]){handle});
    restore_capture_mode(mode);
    return status;
}

static void mark(const Work *work) {
    Marker wanted = {work->context, work->stream, 0, work->stream == PER_THREAD_STREAM ? &thread : NULL,
                     true};
    Marker *marker = NULL;
    EACH(known, markers) {
        if (known->context != wanted.context) continue;
        if (known->stream == wanted.stream && known->thread == wanted.thread) {
            marker = known;
            break;
        }
        if (!known->armed) marker = known;
    }
    if (marker) wanted.event = marker->event, *marker = wanted;
    else if (CU(cuEventCreate, &wanted.event, NO_TIMING)) return;
    else PUSH(markers, wanted);
    CU(cuEventRecord, wanted.event, wanted.stream);
}

void forget_markers(const Context *context) {
    for (size_t i = markers.count; i--;)
        if (markers.items[i].context == context) REMOVE(markers, i);
}

static bool is_all_finished(void) {
    if (group.issuing) return false;
    EACH(marker, markers) {
        int status = marker->armed ? query(AT_cuEventQuery, marker->event) : 0;
        if (status == NOT_READY) return false;
        if (status && group.open) group.status = status;
        marker->armed = false;
    }
    return true;
}

/* Lets a little time pass. False once the timeout has run out. */
static bool back_off(uint64_t since, uint64_t most) {
    uint64_t waited = now() - since;
    if (timed_out || !recording || waited > MIN(most, (uint64_t)session[SESSION_TIMEOUT])) return false;
    /* A served driver needs the cores that spinning would take. */
    if (!session[SESSION_NATIVE] || waited > 5000000) sleep_ns(MIN(waited / 16 + 20000, 5000000));
    return true;
}

/* A graph that has stopped at a breakpoint has done all that it was let do. */
static int wait_for_stream(const Work *work, uint64_t most) {
    const Mailbox *mailbox = work->mailbox;
    for (uint64_t since = now();;) {
        if (mailbox && mailbox->armed && mailbox->arrived) return 0;
        int status = query(AT_cuStreamQuery, work->stream);
        if (status != NOT_READY || !back_off(since, most)) return status;
    }
}

/* A graph that takes too long is let run on. */
int wait_for_work(const Work *work) {
    int status = wait_for_stream(work, UINT64_MAX);
    if (status == NOT_READY && work->mailbox) work->mailbox->armed = false;
    return status;
}

/* The shared allocations that changed, if something other than the work may have done that. */
static void send_host_may_write(void) {
    static Words ids;
    ids.count = 0;
    EACH(item, group.watched) {
        const Allocation *it = item->allocation;
        if (it->shared && it->changed_at == group.last_step && (it->exported || program_has_threads))
            PUSH(ids, it->id);
    }
    if (ids.count) emit(EVENT_HOST_MAY_WRITE, NULL, 0, ids.items, 8 * ids.count);
}

static void scan_outputs(void) {
    static PageList writable;
    Scan after = {group.call, group.last_step, group.keep, .status = group.status};
    bool is_undisturbed = group.generation == generation, is_bounded = group.is_bounded && is_undisturbed;
    bool is_full_scan = group.full_scan.private && is_undisturbed;
    if (group.computes && !is_full_scan) group.caveats |= OUTCOME_PARTIAL_SCAN;
    if (group.computes && !is_full_scan && !is_bounded) skip_full_scan(group.call);
    writable.count = 0;
    bool is_everything = is_full_scan && !is_bounded;
    if (is_everything) add_all_private(&writable);
    if (is_bounded)
        EACH(item, group.footprint) PUSH(writable, *item);
    EACH(item, group.watched) {
        const Allocation *it = item->allocation;
        bool is_listed = is_private(it) && (is_bounded || (is_everything && !is_stale(it)));
        bool is_writable = it->kind != MEMORY_ARRAY || it->surfaces || group.writes_arrays;
        if (is_writable && !is_listed) PUSH(writable, *item);
    }
    scan_pages(writable.items, writable.count, &after);
    EACH(item, writable) {
        Allocation *it = item->allocation;
        if (it->watched || it->changed_at != after.step) continue;
        PUSH(group.watched, whole(it));
        it->watched = true, has_stray_writes |= !is_bounded && !it->of_library;
    }
    if (group.computes) send_host_may_write();
    bool captured = !after.status && !group.is_opaque, with_host = group.late && after.host_changed;
    if (!captured) generation++;
    int outcome = (captured ? OUTCOME_CAPTURED : 0) | (group.overlapped ? OUTCOME_OVERLAPPED : 0) |
                  (with_host ? OUTCOME_HOST : 0) | group.caveats;
    emit_with_allocations(EVENT_FINISHED, WORDS(group.status, outcome), &group.watched, group.all);
    if (group.full_scan.shared && captured) scan_other_shared(group.call);
}

static void close_group(void) {
    if (group.prints) send_printed();
    if (group.last_step) scan_outputs();
    EACH(item, group.watched) item->allocation->watched = false;
    PageList watched = group.watched, footprint = group.footprint;
    watched.count = footprint.count = 0;
    memset(&group, 0, sizeof group);
    group.watched = watched, group.footprint = footprint;
}

/* Whether memory can be scanned with no waiting. The lock is held. */
bool is_idle(void) {
    return !group.open && (!exclusive_thread || exclusive_thread == &thread) && is_all_finished();
}

static bool close_if_finished(void) {
    if (!is_all_finished()) return false;
    if (group.open) close_group();
    timed_out = false;
    return true;
}

/* Waits until nothing is running. The lock is held, but let go meanwhile. */
bool wait_until_idle(void) {
    for (uint64_t since = 0; (exclusive_thread && exclusive_thread != &thread) || !close_if_finished();) {
        if (!since) since = now();
        unlock();
        bool in_time = back_off(since, UINT64_MAX);
        sleep_ns(10000);
        lock();
        if (!in_time) return !(timed_out = true);
    }
    return true;
}

/* Ends the open group if its work is over; with `wait`, gives it time to be. */
void finish_group(bool wait) {
    if (__atomic_load_n(&group.open, __ATOMIC_RELAXED)) {
        lock();
        if (wait) wait_until_idle();
        else close_if_finished();
        unlock();
    }
    if (wait) release_printed();
}

/* Takes the lock. */
void begin_work(Work *work) {
    lock();
    if (!work->watched && group.open && !wait_until_idle())
        work->watched = true; /* its writes fall to the group */
    if (library_call) library_call->has_work = true;
    if (!work->watched) return;
    work->alone = wait_until_idle();
    if (!work->alone) note("work did not finish alone in time (see --timeout), so some was let overlap");
    group.overlapped |= !work->alone;
    group.open = true;
    group.issuing++;
    group.keep = MAX(group.keep, work->keep);
    if (!work->alone || !host_works) return;
    unlock();
    bool blocked = wait_for_stream(work, LONGEST_HOST_WORK) == NOT_READY;
    lock();
    if (blocked) timed_out = group.late = true;
    work->alone = group.issuing == 1 && !group.overlapped;
}

/* Lets the lock go. */
void watch(const Work *work, const PageList *list, bool all) {
    if (work->watched) {
        EACH(item, *list) {
            Allocation *allocation = item->allocation;
            if (!allocation->watched) PUSH(group.watched, *item);
            else
                EACH(known, group.watched)
                    if (known->allocation == allocation) *known = whole(allocation);
            allocation->watched = true;
        }
        group.all = all && work->alone;
        if ((group.is_bounded = work->footprint && work->alone && !group.overlapped))
            EACH(item, *work->footprint) PUSH(group.footprint, *item);
        if (work->computes && !group.computes)
            group.full_scan = work->full_scan, group.generation = generation;
        group.computes |= work->computes;
        group.is_opaque |= work->is_opaque;
        group.caveats |= work->caveats;
        group.writes_arrays |= work->writes_arrays;
        if (work->prints && !group.prints && !(group.prints = redirect_stdout())) group.caveats |= OUTCOME_UNPRINTED;
    }
    unlock();
}

static void forget_allocation(Allocation *allocation) {
    for (size_t i = 0; allocation->watched && i < group.watched.count; i++)
        if (group.watched.items[i].allocation == allocation)
            REMOVE(group.watched, i), allocation->watched = false;
    for (size_t i = group.footprint.count; i--;)
        if (group.footprint.items[i].allocation == allocation) REMOVE(group.footprint, i);
    release_hashes(allocation);
}

void start_capture(void) { before_removal = forget_allocation; }

/* The lock is held, and is let go. */
void end_work(Work *work, uint64_t step) {
    if (!work->watched) {
        generation++;
        /* A marker would come after the whole graph, and the next node waits at its breakpoint. */
        if (step && session[SESSION_LEVEL] != LEVEL_CALLS && !work->mailbox) mark(work);
        return unlock();
    }
    if (step) {
        group.call = work->call, group.last_step = step;
        unlock();
        int status = wait_for_work(work);
        if (!status && work->prints) query(AT_cuStreamSynchronize, work->stream); /* brings out the text */
        lock();
        if (status == NOT_READY) mark(work), timed_out = group.late = true;
        else if (status) group.status = status;
        group.is_opaque |= work->mailbox && !work->mailbox->armed;
    }
    group.issuing--;
    close_if_finished();
    unlock();
}

void capture_after_fork(void) {
    memset(&group, 0, sizeof group);
    markers.count = 0;
    exclusive_thread = NULL, library_call = NULL;
}

void expect_host_work(void) { host_works = true; }
