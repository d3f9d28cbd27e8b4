/* Who made a call: the native frames above it, and Python's. */
#pragma once
#include <stdio.h>

#include "handlers/handlers.h"

enum { MOST_FRAMES = 128 };

typedef VECTOR(char) Text;

/* In decimal, with a NUL. */
static inline void write_number(Text *text, int64_t number) {
    char digits[24];
    for (int i = 0, length = snprintf(digits, sizeof digits, "%lld", (long long)number); i <= length; i++)
        PUSH(*text, digits[i]);
}

static inline uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 29;
}

/* ---- stacks.c ---- */

/* `above` is the address just above the call's return address. */
void send_stack(uint64_t call, uintptr_t above);
void forget_stacks(void); /* this thread's */

/* ---- python_frames.c ---- */

void find_python(void);
uint64_t hash_python_frames(uint64_t hash);
void write_python_frames(Text *text);
