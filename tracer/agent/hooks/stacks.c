/* Unwinding takes tens of microseconds, which is several launches. So a thread remembers where each stack that
 * it unwound keeps its return addresses, and knows it again by reading those words. The recorder is sent a
 * stack's frames once, and afterwards only its hash.
 */
#include "stacks.h"

#include "loaded_files.h"
#include "unwinding.h"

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

static bool add_frame(uintptr_t address, uintptr_t above, void *argument) {
    Unwinding *unwinding = argument;
    Unwound *stack = unwinding->found;
    if (!stack->count && above < unwinding->above) return true; /* the agent's own */
    stack->frames[stack->count].place = (const uintptr_t *)above - 1;
    stack->frames[stack->count++].address = address;
    stack->hash = mixed(stack->hash, address);
    return stack->count < MOST_FRAMES;
}

static Unwound *unwind(uintptr_t above) {
    Unwinding unwinding = {above, zeroed(bytes_for(MOST_FRAMES))};
    walk_frames(add_frame, &unwinding);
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

static bool write_native_frame(Text *text, uintptr_t address) {
    uint64_t offset;
    char *path = locate_code(address, &offset);
    if (!path) return false;
    for (const char *letter = path; *letter; letter++) PUSH(*text, *letter);
    PUSH(*text, 0), PUSH(*text, 0);
    write_number(text, offset);
    free(path);
    return true;
}

static void send_frames(uint64_t hash, const Unwound *stack) {
    Text text = {0};
    size_t natives = 0;
    /* One byte back is in the call instruction, and so on its line. */
    for (size_t i = 0; i < stack->count; i++) natives += write_native_frame(&text, stack->frames[i].address - 1);
    write_python_frames(&text);
    if (text.count < LIMIT_EVENT) emit(EVENT_STACK, WORDS(hash, natives), text.items, text.count);
    free(text.items);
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
