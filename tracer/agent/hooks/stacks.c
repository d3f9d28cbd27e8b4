/* Unwinding takes tens of microseconds, which is several launches. So a thread remembers where each stack that
 * it unwound keeps its return addresses, and knows it again by reading those words. The recorder is sent a
 * stack's frames once, and afterwards only its hash.
 */
#include "stacks.h"

#include <link.h>
#include <unwind.h>

enum { MOST_ALIKE = 64 };

typedef struct Unwound {
    struct Unwound *next; /* that starts from the same place, the last used first */
    uint64_t hash;
    size_t count;
    struct {
        const uintptr_t *place;
        uintptr_t address;
    } frames[];
} Unwound;

typedef struct {
    uintptr_t above;
    Unwound *found;
} Unwinding;

typedef struct {
    uintptr_t address;
    FILE *text;
} Locating;

static __thread Map unwound, sent;

static size_t bytes_for(size_t count) { return sizeof(Unwound) + count * sizeof((Unwound *)0)->frames[0]; }

static void free_list(Unwound *stack) {
    for (Unwound *next; stack; stack = next) next = stack->next, free(stack);
}

void forget_stacks(void) {
    for (size_t i = 0; i < unwound.capacity; i++)
        if (unwound.pairs[i].key) free_list(unwound.pairs[i].value);
    free(unwound.pairs), free(sent.pairs);
    unwound = sent = (Map){0};
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    Unwinding *unwinding = argument;
    Unwound *stack = unwinding->found;
    uintptr_t above = _Unwind_GetCFA(context), address = _Unwind_GetIP(context);
    if (!stack->count && above < unwinding->above) return _URC_NO_REASON; /* the agent's own */
    if (!address || stack->count == MOST_FRAMES) return _URC_END_OF_STACK;
    stack->frames[stack->count].place = (const uintptr_t *)above - 1;
    stack->frames[stack->count++].address = address;
    stack->hash = mixed(stack->hash, address);
    return _URC_NO_REASON;
}

static Unwound *unwind(uintptr_t above) {
    Unwinding unwinding = {above, zeroed(bytes_for(MOST_FRAMES))};
    _Unwind_Backtrace(add_frame, &unwinding);
    return resized(unwinding.found, bytes_for(unwinding.found->count));
}

/* A coroutine's stack may be gone by the next call. */
static bool is_on_own_stack(const Unwound *stack) {
    for (size_t i = 0; i < stack->count; i++) {
        uintptr_t place = (uintptr_t)stack->frames[i].place;
        if (place < thread.stack_low || place >= thread.stack_high) return false;
    }
    return stack->count;
}

static bool is_current(const Unwound *stack) {
    for (size_t i = 0; i < stack->count; i++)
        if (*stack->frames[i].place != stack->frames[i].address) return false;
    return true;
}

static Unwound *recall(uint64_t start) {
    Unwound *first = map_get(&unwound, start), *before = NULL;
    size_t count = 0;
    for (Unwound *stack = first; stack; before = stack, stack = stack->next) {
        if (is_current(stack)) {
            if (before) before->next = stack->next, stack->next = first, map_set(&unwound, start, stack);
            return stack;
        }
        if (++count == MOST_ALIKE) free_list(stack->next), stack->next = NULL;
    }
    return NULL;
}

static int write_if_inside(struct dl_phdr_info *file, size_t size, void *argument) {
    const Locating *locating = argument;
    uintptr_t offset = locating->address - file->dlpi_addr;
    for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || offset - part->p_vaddr >= part->p_memsz) continue;
        const char *name = *file->dlpi_name ? file->dlpi_name : "/proc/self/exe";
        char *whole = *file->dlpi_name == '/' ? NULL : realpath(name, NULL);
        fprintf(locating->text, "%s%c%c%lu%c", whole ? whole : name, 0, 0, offset, 0);
        free(whole);
        return 1;
    }
    return 0;
}

static void send_frames(uint64_t hash, const Unwound *stack) {
    char *bytes;
    size_t size, natives = 0;
    FILE *text = open_memstream(&bytes, &size);
    if (!text) return;
    /* One byte back is in the call instruction, and so on its line. */
    for (size_t i = 0; i < stack->count; i++)
        natives += dl_iterate_phdr(write_if_inside, &(Locating){stack->frames[i].address - 1, text});
    write_python_frames(text);
    if (!fclose(text) && size < LIMIT_EVENT) emit(EVENT_STACK, WORDS(hash, natives), bytes, size);
    free(bytes);
}

void send_stack(uint64_t call, uintptr_t above) {
    uint64_t start = mixed(above, ((const uintptr_t *)above)[-1]) | 1;
    Unwound *stack = recall(start), *unkept = NULL;
    if (!stack) {
        find_python();
        stack = unwind(above);
        if (is_on_own_stack(stack)) stack->next = map_get(&unwound, start), map_set(&unwound, start, stack);
        else unkept = stack;
    }
    uint64_t hash = hash_python_frames(stack->hash) >> 1 | 1;
    if (!map_get(&sent, hash)) map_set(&sent, hash, &sent), send_frames(hash, stack);
    emit(EVENT_CALLER, WORDS(call, hash), NULL, 0);
    free(unkept);
}
