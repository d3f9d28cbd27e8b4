/* The System V calling convention, for code that reads the registers that registers.S saved. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Where the argument at `*word` is, which has this size, no floats, and room in the registers. Steps past it. */
static inline const void *next_argument(const uint64_t **word, size_t size) {
    const uint64_t *first = *word;
    *word += (size + 7) / 8;
    return first;
}

/* The address just above a call's return address, from its frame's `stack`. */
static inline const uint64_t *above_return_address(const uint64_t *stack) { return stack; }
