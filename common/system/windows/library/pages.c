#include "pages.h"

#include <string.h>
#include <windows.h>

enum { GRANULE = 1 << 16, MOST_TRIES = 100 };
enum { WRITABLE = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY };

void *map_pages(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
void unmap_pages(void *start, size_t bytes) { VirtualFree(start, 0, MEM_RELEASE); }
void *map_shared(int handle, size_t bytes) { return map_shared_aligned(handle, bytes, 0); }
void unmap_shared(void *start, size_t bytes) { UnmapViewOfFile(start); }

/* A reservation cannot be trimmed, so it is made again at the aligned place. Another thread may get there first. */
static void *place_aligned(HANDLE section, size_t bytes, size_t alignment) {
    if (alignment < GRANULE) alignment = GRANULE;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        char *wide = VirtualAlloc(NULL, bytes + alignment, MEM_RESERVE, PAGE_NOACCESS);
        if (!wide) break;
        VirtualFree(wide, 0, MEM_RELEASE);
        void *start = wide + (alignment - (uintptr_t)wide % alignment) % alignment;
        if (section ? MapViewOfFileEx(section, FILE_MAP_WRITE, 0, 0, bytes, start)
                    : VirtualAlloc(start, bytes, MEM_RESERVE, PAGE_NOACCESS))
            return start;
    }
    return NULL;
}

void *map_shared_aligned(int handle, size_t bytes, size_t alignment) {
    return place_aligned(LongToHandle(handle), bytes, alignment);
}

void *reserve_addresses(size_t bytes, size_t alignment) { return place_aligned(NULL, bytes, alignment); }

bool claim_addresses(uint64_t address, size_t bytes) {
    return VirtualAlloc((void *)address, bytes, MEM_RESERVE, PAGE_NOACCESS);
}

static bool allows(uint64_t address, size_t bytes, DWORD access) {
    MEMORY_BASIC_INFORMATION region;
    for (uint64_t at = address; at - address < bytes; at = (uintptr_t)region.BaseAddress + region.RegionSize)
        if (!VirtualQuery((void *)at, &region, sizeof region) || region.State != MEM_COMMIT ||
            !(region.Protect & access) || region.Protect & PAGE_GUARD)
            return false;
    return true;
}

bool is_mapped(uint64_t address, size_t bytes) { return allows(address, bytes, WRITABLE | PAGE_READONLY | PAGE_EXECUTE_READ); }
bool is_readable(uint64_t address) { return is_mapped(address, 1); }

bool write_checked(void *address, const void *data, size_t bytes) {
    return allows((uintptr_t)address, bytes, WRITABLE) && memcpy(address, data, bytes);
}
