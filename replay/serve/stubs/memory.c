// The program's side of the memory that it shares with the worker, which replay/serve/sharing.py explains.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "channel.h"

enum { PAGE = 4096, READ_WRITE = PROT_READ | PROT_WRITE };

typedef struct {
    uint64_t address, size;
} Span;

static Span *adopted;
static size_t adopted_count;

void *reserve(size_t size, size_t alignment) {
    if (alignment < PAGE) alignment = PAGE;
    size = (size + PAGE - 1) / PAGE * PAGE;
    char *wide = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    char *start = wide + (alignment - (uintptr_t)wide % alignment) % alignment;
    if (start > wide) munmap(wide, start - wide);
    munmap(start + size, wide + alignment - start);
    return start;
}

void *share(size_t size) {
    void *start = reserve(size, PAGE);
    if (!start || mmap(start, size, READ_WRITE, MAP_SHARED | MAP_FIXED, shared_file, (off_t)start) == start)
        return start;
    munmap(start, size);
    return NULL;
}

// Puts other pages, with the same contents, in the place of these. Only the first and the last can hold
// data that other threads are using, so they are copied at the last moment.
static bool swap_pages(uint64_t address, size_t size, int flags, int file) {
    char *fresh = mmap(NULL, size, READ_WRITE, flags, file, file < 0 ? 0 : (off_t)address);
    if (fresh == MAP_FAILED) return false;
    errno = EFAULT;
    if (api_read(NULL, fresh, address, size) == size) {
        memcpy(fresh, (char *)address, PAGE);
        memcpy(fresh + size - PAGE, (char *)address + size - PAGE, PAGE);
        if (mremap(fresh, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)address) != MAP_FAILED) return true;
    }
    munmap(fresh, size);
    return false;
}

bool adopt(uint64_t address, size_t size) { return swap_pages(address, size, MAP_SHARED, shared_file); }

bool restore(uint64_t address, size_t size) {
    return swap_pages(address, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

bool note_adopted(const void *spans, size_t size) {
    Span *fresh = malloc(size + 1), *stale = adopted;
    if (!fresh) return false;
    memcpy(fresh, spans, size);
    adopted_count = 0, adopted = fresh, adopted_count = size / sizeof(Span);
    free(stale);
    return true;
}

// Adopted pages may hold heap or stack, which a forked child must not share. So the child copies them while its
// parent waits. The stack page that fork itself runs on cannot wait for that, and is private during the fork.
static __thread int child_is_ready[2];
static __thread uint64_t stack_page;

// From far enough down the stack that the page does not change as it is copied.
__attribute__((noinline)) static void from_below(bool (*swap)(uint64_t, size_t), uint64_t address, size_t size) {
    volatile char distance[3 * PAGE];
    distance[0] = swap(address, size);
    (void)distance[0];
}

static void before_fork(void) {
    stack_page = 0, child_is_ready[0] = child_is_ready[1] = -1;
    if (!adopted_count || pipe2(child_is_ready, O_CLOEXEC)) return;
    uint64_t frame = (uintptr_t)__builtin_frame_address(0);
    for (size_t i = 0; i < adopted_count; i++)
        if (adopted[i].address / PAGE - frame / PAGE <= 1 && (!stack_page || adopted[i].address < stack_page))
            stack_page = adopted[i].address;
    if (stack_page) from_below(restore, stack_page, PAGE);
}

static void in_parent(void) {
    if (child_is_ready[0] < 0) return;
    char nothing;
    close(child_is_ready[1]);
    TEMP_FAILURE_RETRY(read(child_is_ready[0], &nothing, 1));
    close(child_is_ready[0]);
    if (stack_page) from_below(adopt, stack_page, PAGE);
}

static void in_child(void) {
    for (size_t i = 0; i < adopted_count; i++) from_below(restore, adopted[i].address, adopted[i].size);
    adopted_count = 0;
    if (child_is_ready[0] >= 0) close(child_is_ready[0]), close(child_is_ready[1]);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
