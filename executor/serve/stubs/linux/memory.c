// The program's side of the memory that it shares with the worker, which executor/serve/sharing.py explains.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "channel.h"
#include "connect.h"
#include "pages.h"
#include "pause.h"

enum { PAGE = 4096, READ_WRITE = PROT_READ | PROT_WRITE };

int worker_pid;
static int shared_file = -1;
static Span *adopted;
static size_t adopted_count;

bool begin_sharing(int socket, int worker) {
    if (!receive_handles(socket, &shared_file, 1)) return false;
    shared_file = keep_handle(shared_file);
    prctl(PR_SET_PTRACER, worker_pid = worker);  // so that Yama lets it read and write our memory directly
    return true;
}

static void *share(size_t size, size_t alignment) {
    void *start = reserve_addresses(size, alignment);
    if (!start || mmap(start, size, READ_WRITE, MAP_SHARED | MAP_FIXED, shared_file, (off_t)start) == start)
        return start;
    munmap(start, size);
    return NULL;
}

// Puts other pages, with the same contents, in the place of these: those of `file`, or private ones if it is -1.
// No thread may write to them meanwhile.
static int swap_pages(Span span, int file) {
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    char *fresh = mmap(NULL, span.size, READ_WRITE, flags, file, file < 0 ? 0 : (off_t)span.address);
    if (fresh == MAP_FAILED) return ENOMEM;
    if (api_read(NULL, fresh, span.address, span.size) == span.size &&
        mremap(fresh, span.size, span.size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)span.address) != MAP_FAILED)
        return 0;
    munmap(fresh, span.size);
    return EFAULT;
}

static int make_shared(void *span) { return swap_pages(*(Span *)span, shared_file); }

static int make_private(void *span) { return swap_pages(*(Span *)span, -1); }

static bool note_adopted(const void *spans, size_t size) {
    Span *fresh = malloc(size + 1), *stale = adopted;
    if (!fresh) return false;
    memcpy(fresh, spans, size);
    adopted_count = 0, adopted = fresh, adopted_count = size / sizeof(Span);
    free(stale);
    return true;
}

int run_memory_command(const Message *command, uint64_t *result) {
    Span span = {command->a, command->b};
    switch (command->operation) {
    case SHARE: return (*result = (uintptr_t)share(command->b, command->a)) ? 0 : errno;
    case RELEASE: return munmap((void *)span.address, span.size) ? errno : 0;
    case ADOPT: return while_paused(make_shared, &span);
    case RESTORE: return while_paused(make_private, &span);
    case ADOPTED: return note_adopted(command->payload, command->size) ? 0 : ENOMEM;
    default: return ENOSYS;
    }
}

// Adopted pages may hold heap or stack, which a forked child must not share. So the child copies them while its
// parent waits. The stack page that fork itself runs on cannot wait for that, and is private during the fork.
static __thread int child_is_ready[2];

typedef struct {
    Span span;
    char before[PAGE];
} StackPage;

static __thread StackPage *stack_page;

static int leave_file(void *argument) {
    StackPage *page = argument;
    int error = make_private(&page->span);
    if (!error) memcpy(page->before, (void *)page->span.address, PAGE);
    return error;
}

// A kernel may have written to the file's page meanwhile, so only what the program changed goes there.
static int rejoin_file(void *argument) {
    StackPage *page = argument;
    char *own = (char *)page->span.address;
    volatile char *shared = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, shared_file, (off_t)own);
    if (shared == MAP_FAILED) return ENOMEM;
    for (int i = 0; i < PAGE; i++)
        if (own[i] != page->before[i]) shared[i] = own[i];
    return mremap((void *)shared, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, own) == MAP_FAILED ? ENOMEM : 0;
}

// From far enough down the stack that the page does not change as it is copied.
__attribute__((noinline)) static void from_below(int (*work)(void *), void *argument, bool alone) {
    volatile char distance[3 * PAGE];
    distance[0] = alone ? work(argument) : while_paused(work, argument);
    (void)distance[0];
}

static void before_fork(void) {
    stack_page = NULL, child_is_ready[0] = child_is_ready[1] = -1;
    if (!adopted_count || pipe2(child_is_ready, O_CLOEXEC)) return;
    uint64_t frame = (uintptr_t)__builtin_frame_address(0), address = 0;
    for (size_t i = 0; i < adopted_count; i++)
        if (adopted[i].address / PAGE - frame / PAGE <= 1 && (!address || adopted[i].address < address))
            address = adopted[i].address;
    if (!address || !(stack_page = malloc(sizeof *stack_page))) return;
    stack_page->span = (Span){address, PAGE};
    from_below(leave_file, stack_page, false);
}

static void in_parent(void) {
    if (child_is_ready[0] < 0) return;
    char nothing;
    close(child_is_ready[1]);
    TEMP_FAILURE_RETRY(read(child_is_ready[0], &nothing, 1));
    close(child_is_ready[0]);
    if (stack_page) from_below(rejoin_file, stack_page, false);
    free(stack_page);
}

static void in_child(void) {
    for (size_t i = 0; i < adopted_count; i++) from_below(make_private, &adopted[i], true);
    close(shared_file);
    adopted_count = 0, shared_file = -1;
    if (child_is_ready[0] >= 0) close(child_is_ready[0]), close(child_is_ready[1]);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
