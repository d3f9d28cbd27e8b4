/* As linux/convention.h, for Microsoft's calling convention. */
#pragma once
#include <stddef.h>
#include <stdint.h>

static inline const void *next_argument(const uint64_t **word, size_t size) {
    const uint64_t *first = (*word)++;
    return size > 8 || size & (size - 1) ? (const void *)*first : first;
}

/* `stack` is at the seventh argument, and each one before it has a word there too. */
static inline const uint64_t *above_return_address(const uint64_t *stack) { return stack - 6; }
