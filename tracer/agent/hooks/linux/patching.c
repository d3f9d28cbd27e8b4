/* What hooks.js needs to patch each CUDA function's code. */
#include <sys/mman.h>

#include "../plans.h"

/* The first offset past 0 that the function may jump to. Any bytes that look like a jump are taken for one.
 */
EXPORT unsigned zluda_trace_first_jump_target(const Hook *hook) {
    const uint8_t *code = hook->target;
    int64_t first = INT32_MAX;
    for (int64_t at = 0; at + 2 <= (int64_t)hook->size; at++) {
        int64_t jump_target = 0;
        int32_t far;
        if (code[at] == 0xEB || code[at] >> 4 == 7) jump_target = at + 2 + (int8_t)code[at + 1];
        if (at + 5 <= (int64_t)hook->size &&
            (code[at] == 0xE9 || (at && code[at - 1] == 0x0F && code[at] >> 4 == 8)))
            memcpy(&far, code + at + 1, sizeof far), jump_target = at + 5 + far;
        if (jump_target > 0) first = MIN(first, jump_target);
    }
    return first;
}

EXPORT int zluda_trace_map_placeholder(void *base, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    void *placeholder = mmap(base, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (placeholder != base && placeholder != MAP_FAILED) munmap(placeholder, size);
    return placeholder == base;
}

EXPORT void zluda_trace_unloaded(Hook *first, void *base, size_t size) {
    munmap(base, size);
    forget_file(first->file);
}

/* Only an optimised library needs this, which has one body for many names. */
void *thunk_for_entry_point(const File *file, void *entry, const char *symbol, uint32_t version, uint64_t flags) {
    const Hook *hook = file->hooks, *end = hook + file->count;
    while (hook + 1 < end && (hook->target != entry || hook[1].target != entry)) hook++;
    if (hook + 1 == end || !hook->original) return entry;
    Answer export = ask(ASK_EXPORT, WORDS(version, flags), symbol, strlen(symbol), NULL, 0);
    for (; export.block && hook < end && hook->target == entry; hook++)
        if (!strcmp(hook->name, export.bytes)) entry = hook->thunk;
    free(export.block);
    return entry;
}
