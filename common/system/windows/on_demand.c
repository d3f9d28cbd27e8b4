/* Reserved pages that are committed when they are first touched, as all are on Linux.
 *
 * The first page of such a reservation holds the handler's address, which tells it from those of others.
 */
#include <windows.h>

#include "export.h"

enum { PAGE = 4096, STEP = 1 << 20 };

static LONG CALLBACK commit(EXCEPTION_POINTERS *exception) {
    const EXCEPTION_RECORD *record = exception->ExceptionRecord;
    if (record->ExceptionCode != EXCEPTION_ACCESS_VIOLATION ||
        record->ExceptionInformation[0] == EXCEPTION_EXECUTE_FAULT)
        return EXCEPTION_CONTINUE_SEARCH;
    MEMORY_BASIC_INFORMATION touched, first;
    if (!VirtualQuery((void *)record->ExceptionInformation[1], &touched, sizeof touched) ||
        touched.State == MEM_FREE || !VirtualQuery(touched.AllocationBase, &first, sizeof first) ||
        first.State != MEM_COMMIT || first.Protect != PAGE_READWRITE || *(void **)first.BaseAddress != commit)
        return EXCEPTION_CONTINUE_SEARCH;
    size_t bytes = touched.RegionSize < STEP ? touched.RegionSize : STEP;
    return VirtualAlloc(touched.BaseAddress, bytes, MEM_COMMIT, PAGE_READWRITE) ? EXCEPTION_CONTINUE_EXECUTION
                                                                               : EXCEPTION_CONTINUE_SEARCH;
}

__attribute__((constructor)) static void install(void) { AddVectoredExceptionHandler(1, commit); }

/* Null if there is no room. */
EXPORT char *reserve_pages(size_t bytes) {
    char *base = VirtualAlloc(NULL, PAGE + bytes, MEM_RESERVE, PAGE_READWRITE);
    if (!base) return NULL;
    if (!VirtualAlloc(base, PAGE, MEM_COMMIT, PAGE_READWRITE)) return VirtualFree(base, 0, MEM_RELEASE), NULL;
    *(void **)base = commit;
    return base + PAGE;
}

EXPORT void release_pages(char *start) { VirtualFree(start - PAGE, 0, MEM_RELEASE); }
