/* Launches, and the threads that help with them.
 *
 * The caller works on its own launch and idle helpers join it, so one launch never waits for another. Each
 * worker notes the pages that it writes in a map of its own; the maps are merged when the launch has ended.
 */
#include "helper_threads.h"
#include "pages.h"
#include "runtime.h"

#include <xmmintrin.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_MXCSR = 0x1F80, CHUNKS_PER_WORKER = 32, MAX_CHUNK = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, left = PTHREAD_COND_INITIALIZER;
static Run *runs;
static Worker *idle_workers;
static u32 helpers;

static void forget_helpers(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    posted = left = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    runs = NULL, idle_workers = NULL, helpers = 0;
}

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(NULL, NULL, forget_helpers); }

/* With `lock` held. */
static Worker *join(Run *run) {
    Worker *worker = idle_workers;
    if (worker) idle_workers = worker->next;
    else if (!(worker = map_pages(sizeof(Worker)))) return NULL;
    if (worker->dirty_bytes < run->launch->pages + 64) {
        u64 bytes = 2 * run->launch->pages + (1 << 20);
        u8 *dirty = map_pages(bytes);
        if (!dirty) {
            worker->next = idle_workers, idle_workers = worker;
            return NULL;
        }
        if (worker->dirty) unmap_pages(worker->dirty, worker->dirty_bytes);
        worker->dirty = dirty, worker->dirty_bytes = bytes;
    }
    worker->run = run, worker->launch = run->launch;
    worker->next = run->workers, run->workers = worker;
    return worker;
}

/* The host's libraries may have turned on flushing of subnormals. */
static void work_exactly(Worker *worker, bool leader) {
    u32 mode = _mm_getcsr();
    _mm_setcsr(DEFAULT_MXCSR);
    begin_deferring(worker);
    work(worker, leader);
    end_deferring(worker);
    _mm_setcsr(mode);
}

static void *help(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        Run *run = runs;
        while (run && !run->wanted) run = run->next;
        if (!run) {
            pthread_cond_wait(&posted, &lock);
            continue;
        }
        run->wanted--;
        Worker *worker = join(run);
        if (!worker) continue;
        run->helping++;
        pthread_mutex_unlock(&lock);
        work_exactly(worker, false);
        pthread_mutex_lock(&lock);
        run->wanted = 0;
        if (!--run->helping) pthread_cond_broadcast(&left);
    }
    return unused;
}

/* With `lock` held. */
static void post(Run *run) {
    run->wanted = run->not_yet_wanted, run->not_yet_wanted = 0;
    while (helpers < run->wanted && !start_helper_thread(help, NULL)) helpers++;
    for (u32 n = 0; n < run->wanted; n++) pthread_cond_signal(&posted);
}

void call_helpers(Run *run) {
    if (!run->not_yet_wanted) return;
    pthread_mutex_lock(&lock);
    post(run);
    pthread_mutex_unlock(&lock);
}

static bool add_written(Launch *launch, u64 start, u64 size) {
    u64 count = launch->written_count;
    if (!(count & (count - 1))) {
        u64 *grown = realloc(launch->written, (2 * count + 1) * 2 * sizeof(u64));
        if (!grown) return false;
        launch->written = grown;
    }
    launch->written[2 * count] = start, launch->written[2 * count + 1] = size;
    launch->written_count++;
    return true;
}

/* Leaves all maps clear. */
static bool collect_written(Run *run, const Mapping *mapping) {
    u64 pages = (mapping->size + (1 << PAGE_BITS) - 1) >> PAGE_BITS;
    u8 *merged = run->workers->dirty + mapping->first_page, *end = merged + pages;
    for (Worker *worker = run->workers->next; worker; worker = worker->next) {
        u8 *own = worker->dirty + mapping->first_page;
        for (u8 *page = own; (page = memchr(page, 1, own + pages - page));)
            for (; page < own + pages && *page; page++) merged[page - own] = 1, *page = 0;
    }
    bool fine = true;
    for (u8 *page = merged; (page = memchr(page, 1, end - page));) {
        u64 start = (u64)(page - merged) << PAGE_BITS;
        while (page < end && *page) *page++ = 0;
        u64 stop = page == end ? mapping->size : (u64)(page - merged) << PAGE_BITS;
        fine &= add_written(run->launch, mapping->start + start, stop - start);
    }
    return fine;
}

EXPORT void launch_kernel(Launch *launch) {
    Run run = {launch,
               1,
               .started = now(),
               .touched = calloc(launch->mapping_count + 1, 1),
               .fault_lock = PTHREAD_MUTEX_INITIALIZER,
               .stop_from = UINT64_MAX};
    for (u32 axis = 0; axis < 3; axis++) run.clusters *= run.grid[axis] = launch->grid[axis] / launch->cluster[axis];
    run.chunk = launch->spins ? 1 : run.clusters / (launch->workers * CHUNKS_PER_WORKER) + 1;
    if (run.chunk > MAX_CHUNK) run.chunk = MAX_CHUNK;
    run.not_yet_wanted = (run.clusters < launch->workers ? run.clusters : launch->workers) - 1;

    bool ready = (!launch->checks || begin_checks(launch)) && run.touched;
    pthread_mutex_lock(&lock);
    Worker *leader = ready ? join(&run) : NULL;
    run.next = runs, runs = &run;
    if (leader && !starts_alone(&run)) post(&run);
    pthread_mutex_unlock(&lock);

    if (leader) work_exactly(leader, true);

    pthread_mutex_lock(&lock);
    Run **link = &runs;
    while (*link != &run) link = &(*link)->next;
    *link = run.next;
    while (run.helping) pthread_cond_wait(&left, &lock);
    pthread_mutex_unlock(&lock);

    apply_finished_logs(&run);
    if (launch->checks) end_checks(launch);
    bool fine = leader;
    for (u8 *flag = run.touched;
         leader && (flag = memchr(flag, 1, run.touched + launch->mapping_count - flag)); flag++)
        fine &= collect_written(&run, &launch->mappings[flag - run.touched]);
    if (run.expired && !launch->fault.kind) launch->fault.kind = TIMEOUT;
    if (!fine) launch->fault.kind = CRASH;
    free(run.touched);

    pthread_mutex_lock(&lock);
    for (Worker *worker; (worker = run.workers);) {
        run.workers = worker->next;
        worker->next = idle_workers, idle_workers = worker;
    }
    pthread_mutex_unlock(&lock);
}

EXPORT void free_written(Launch *launch) { free(launch->written); }

/* For the check that Python's mirrors of these are right. */
EXPORT const u64 layout[] = {offsetof(Warp, fuel), sizeof(Site), sizeof(Scratch), sizeof(Launch),
                             offsetof(Launch, fault)};
