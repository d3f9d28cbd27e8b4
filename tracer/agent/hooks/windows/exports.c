/* Points each CUDA function at its thunk, as each DLL is loaded. */
#include <string.h>

#include "../plans.h"
#include "modules.h"

static Map hooks_by_module;
static int (*create_thread)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                            uint64_t, uint64_t);

/* Our own stubs begin with room for a jump. The worker calls them by address, so their exports would not do. */
static bool install(void *module, Hook *hook) {
    static const char ROOM[16] = {[0 ... 15] = '\x90'};
    if (!(hook->target = find_export(module, hook->name))) return false;
    bool is_stub = !memcmp(hook->target, ROOM, sizeof ROOM);
    hook->original = (char *)hook->target + is_stub * sizeof ROOM;
    return is_stub ? write_jump(hook->target, hook->thunk) : replace_export(module, hook->name, hook->thunk);
}

static void add_module(void *module, const char *path) {
    Hook *first = zluda_trace_plan(path, (uintptr_t)module);
    if (first) map_set(&hooks_by_module, (uintptr_t)module, first);
    for (Hook *hook = first; hook; hook = hook->next)
        if (!install(module, hook)) zluda_trace_refused(hook);
}

static void remove_module(void *module) {
    Hook *first = map_take(&hooks_by_module, (uintptr_t)module);
    if (first) forget_file(first->file);
}

/* The program's threads may store to memory that a running kernel shares. */
static int note_thread(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h,
                       uint64_t i, uint64_t j, uint64_t k) {
    if (!thread.depth) program_has_threads = true;
    return create_thread(a, b, c, d, e, f, g, h, i, j, k);
}

__attribute__((constructor)) static void begin(void) {
    program_has_threads = !(create_thread = intercept_native_call("NtCreateThreadEx", note_thread));
    watch_modules(add_module, remove_module);
}

/* The driver's own addresses lead past its exports, and may be in another of its DLLs. */
void *thunk_for_entry_point(const File *file, void *entry, const char *symbol, uint32_t version, uint64_t flags) {
    Answer export = ask(ASK_EXPORT, WORDS(version, flags), symbol, strlen(symbol), NULL, 0);
    const Hook *named = NULL, *there = NULL;
    for (const Hook *hook = file->hooks; hook; hook = hook->next) {
        if (export.block && !strcmp(hook->name, export.bytes)) named = hook;
        if (hook->target == entry && (!there || hook == named)) there = hook;
    }
    free(export.block);
    if (!there && named && file_holding(entry)) there = hook_like(named, entry);
    return there ? there->thunk : entry;
}
