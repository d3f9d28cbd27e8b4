// What the worker can have the program do. replay/serve/sharing.py explains the shared memory.
#include <errno.h>
#include <stdio.h>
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

static void *reserve(size_t size, size_t alignment) {
    if (alignment < PAGE) alignment = PAGE;
    size = (size + PAGE - 1) / PAGE * PAGE;
    char *wide = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    char *start = wide + (alignment - (uintptr_t)wide % alignment) % alignment;
    if (start > wide) munmap(wide, start - wide);
    munmap(start + size, wide + alignment - start);
    return start;
}

static void *share(size_t size) {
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

static bool restore(uint64_t address, size_t size) {
    return swap_pages(address, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

// After a fork: the child's heap must not be its parent's.
void keep_adopted_memory_from_parent(void) {
    for (size_t i = 0; i < adopted_count; i++) restore(adopted[i].address, adopted[i].size);
    adopted_count = 0;
}

static bool note_adopted(const void *spans, size_t size) {
    Span *fresh = malloc(size + 1), *stale = adopted;
    if (!fresh) return false;
    memcpy(fresh, spans, size);
    adopted_count = 0, adopted = fresh, adopted_count = size / sizeof(Span);
    free(stale);
    return true;
}

// A read from a pipe fails, where a store would fault.
static bool write_checked(char *address, const uint8_t *bytes, size_t size) {
    int ends[2];
    if (pipe(ends)) return false;
    size_t done = 0;
    while (done < size) {
        ssize_t part = write(ends[1], bytes + done, size - done < PAGE ? size - done : PAGE);
        if (part <= 0 || read(ends[0], address + done, part) != part) break;
        done += part;
    }
    close(ends[0]), close(ends[1]);
    errno = EFAULT;
    return done == size;
}

// The function may use this channel, so nothing that it needs stays in the message.
static Message call_function(Channel *channel) {
    Message *message = channel->message;
    uint64_t count = message->b, locations[count];
    size_t image = message->size - sizeof locations;
    memcpy(locations, message->payload, sizeof locations);
    memcpy(channel->scratch, message->payload + sizeof locations, image);
    uint64_t result = invoke(message->a, locations, count);
    memcpy(message->payload, channel->scratch, image);
    return (Message){.operation = DONE, .size = image, .a = result};
}

void obey(Channel *channel) {
    Message *message = channel->message, done = {.operation = DONE};
    uint64_t a = message->a, b = message->b;
    bool fine = true;
    switch (message->operation) {
    case INVOKE: done = call_function(channel); break;
    case READ: errno = EFAULT, fine = (done.size = api_read(NULL, message->payload, a, b)) == b; break;
    case WRITE: fine = write_checked((char *)a, message->payload, message->size); break;
    case PRINT: {
        FILE *stream = a == STDERR_FILENO ? stderr : stdout;
        fwrite(message->payload, 1, message->size, stream);
        fflush(stream);
        break;
    }
    case RESERVE: fine = (done.a = (uintptr_t)reserve(b, a)); break;
    case RELEASE: fine = !munmap((void *)a, b); break;
    case SHARE: fine = (done.a = (uintptr_t)share(b)); break;
    case ADOPT: fine = swap_pages(a, b, MAP_SHARED, shared_file); break;
    case RESTORE: fine = restore(a, b); break;
    case ADOPTED: fine = note_adopted(message->payload, message->size); break;
    case SPAWN: fine = !(errno = spawn_callback_thread()); break;
    default: errno = ENOSYS, fine = false;
    }
    done.b = fine ? 0 : errno;
    *message = done;
}
