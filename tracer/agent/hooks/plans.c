/* The table of hooks. A file's come from its start, and those for single entry points from its end. */
#include "plans.h"

#include "hooks.h"

extern const char thunks[];

Hook hooks[MOST_HOOKS];
static size_t hook_count, first_single = MOST_HOOKS;
static const File *driver;

/* A file that is loaded again gets its old hooks. */
static File *file_for(uint64_t id, size_t count) {
    for (size_t at = 0; at < hook_count; at += hooks[at].file->count)
        if (hooks[at].file->unloaded && hooks[at].file->id == id) return hooks[at].file;
    if (hook_count + count > first_single) return NULL;
    if (!hook_count) prepare_hooks();
    hook_count += count;
    return copy_of(&(File){id, hooks + hook_count - count, count}, sizeof(File));
}

Hook *zluda_trace_plan(const char *path, uint64_t base) {
    Answer plan = ask(ASK_PLAN, WORDS(base), path, strlen(path), NULL, 0);
    size_t count = plan.block ? plan.words[1] : 0;
    File *file = count ? file_for(plan.words[0], count) : NULL;
    if (!file) {
        if (count && connect_to_recorder())
            note_gap("%s was not traced: too many CUDA libraries were loaded", path);
        free(plan.block);
        return NULL;
    }
    free(file->names);
    file->names = plan.block, file->unloaded = false;
    const uint64_t *extents = (const uint64_t *)plan.bytes;
    const char *name = plan.bytes + 16 * count;
    for (size_t i = 0; i < count; i++, name += strlen(name) + 1)
        file->hooks[i] = (Hook){.target = (void *)extents[2 * i],
                                .thunk = (void *)(thunks + THUNK_BYTES * (file->hooks + i - hooks)),
                                .next = i + 1 < count ? &file->hooks[i + 1] : NULL,
                                .size = extents[2 * i + 1],
                                .name = name,
                                .file = file};
    return file->hooks;
}

void zluda_trace_refused(Hook *hook) {
    if (connect_to_recorder()) emit(EVENT_UNHOOKED, NULL, 0, hook->name, strlen(hook->name));
}

const Hook *hook_like(const Hook *hook, void *function) {
    lock();
    Hook *single = hooks + first_single;
    while (single < hooks + MOST_HOOKS && (single->original != function || single->name != hook->name)) single++;
    if (single == hooks + MOST_HOOKS && first_single > hook_count) {
        single = &hooks[--first_single];
        void *thunk = (void *)(thunks + THUNK_BYTES * first_single);
        *single = (Hook){function, thunk, function, .name = hook->name, .file = hook->file};
    }
    unlock();
    return single < hooks + MOST_HOOKS ? single : NULL;
}

#define AS_NAME(name) #name,
static const char *const NAMES[] = {DRIVER_FUNCTIONS(AS_NAME)};

void use_driver(const Hook *hook) {
    if (hook->file == driver || !hook->handler || !find_original(hook, "cuInit")) return;
    driver = hook->file;
    for (size_t i = 0; i < COUNT(NAMES); i++) driver_functions[i] = find_original(hook, NAMES[i]);
}

void forget_file(File *file) {
    file->unloaded = true;
    if (file == driver) driver = NULL, memset(driver_functions, 0, sizeof driver_functions);
}
