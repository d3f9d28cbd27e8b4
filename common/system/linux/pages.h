/* The pages of this process. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Private zeros, which take no memory until they are touched. Null if there is no room. */
static inline void *map_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* For memory of which little is touched. */
static inline void *map_small_pages(size_t bytes) {
    void *start = map_pages(bytes);
    if (start) madvise(start, bytes, MADV_NOHUGEPAGE);
    return start;
}

static inline void unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }

/* All of a memory file from `create_memory_file`, whose handle may be closed afterwards. Null if that fails. */
static inline void *map_shared(int handle, size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, handle, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* As map_shared, for a file of which little may be touched. */
static inline void *map_shared_on_demand(int handle, size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, handle, 0);
    return start == MAP_FAILED ? NULL : start;
}

static inline void unmap_shared(void *start, size_t bytes) { munmap(start, bytes); }

/* Addresses that nothing else will get, and that cannot be touched. `unmap_pages` gives them back. */
static inline void *reserve_addresses(size_t bytes, size_t alignment) {
    const size_t page = 4096;
    if (alignment < page) alignment = page;
    bytes = (bytes + page - 1) / page * page;
    char *wide = mmap(NULL, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    char *start = wide + (alignment - (uintptr_t)wide % alignment) % alignment;
    if (start > wide) munmap(wide, start - wide);
    munmap(start + bytes, wide + alignment - start);
    return start;
}

/* Whether every page of these bytes is there. */
static inline bool is_mapped(uint64_t address, size_t bytes) {
    return !msync((void *)(address & ~UINT64_C(4095)), bytes + address % 4096, MS_ASYNC);
}

/* As `reserve_addresses`, for these very ones. False if any is in use. */
static inline bool claim_addresses(uint64_t address, size_t bytes) {
    void *start = mmap((void *)address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start != MAP_FAILED && start != (void *)address) munmap(start, bytes);
    return start == (void *)address;
}

/* It leaves errno alone. The kernel reads rt_sigprocmask's new mask before it looks at the operation. So with
 * an operation that does not exist, nothing changes, and the error tells whether the address can be read.
 */
static inline bool is_readable(uint64_t address) {
    enum { RT_SIGPROCMASK = 14, BAD_ADDRESS = -14 };
    long result;
    register long mask_size __asm__("r10") = 8;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"((long)RT_SIGPROCMASK), "D"(-1L), "S"(address & ~UINT64_C(7)), "d"(0L), "r"(mask_size)
                     : "rcx", "r11", "memory");
    return result != BAD_ADDRESS;
}

/* False where a store would fault, as a read from a pipe fails there. */
static inline bool write_checked(void *address, const void *data, size_t bytes) {
    const size_t room = 4096;
    int ends[2];
    if (pipe(ends)) return false;
    size_t done = 0;
    while (done < bytes) {
        ssize_t part = write(ends[1], (const char *)data + done, bytes - done < room ? bytes - done : room);
        if (part <= 0 || read(ends[0], (char *)address + done, part) != part) break;
        done += part;
    }
    close(ends[0]), close(ends[1]);
    return done == bytes;
}
