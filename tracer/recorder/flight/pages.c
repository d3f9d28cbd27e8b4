/* Copies pages into the flight recorder's store, and looks among them for a new NaN or infinity.
 *
 * Memory has no types, and most of a framework's kernels have no PTX to tell them. So a value counts only if it
 * has the very bits that arithmetic gives, and if the other elements that were written on its page look like
 * floats of its format: none is a NaN with other bits, as negative integers and random bits are, and nearly
 * all exponents lie close together, as those of small integers and of another format's halves do not.
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "export.h"

enum { PAGE = 4096, NAN_WANTED = 1, INFINITY_WANTED = 2, ENOUGH_HALVES = 32, MOST_EXPONENTS = 2048 };

typedef struct {
    int64_t page, offset, size; /* a size of 0: there is none */
    uint64_t bits;
    int64_t has_finite; /* finite values were written beside it */
} Finding;

typedef struct {
    int size, mantissa_bits;
    int spread; /* how many exponents count as close together */
} Format;

static const Format FLOAT32 = {4, 23, 56}, FLOAT64 = {8, 52, 256}, BFLOAT16 = {2, 7, 56}, FLOAT16 = {2, 10, 12};
static const uint8_t ZEROS[PAGE];

enum { MAY_BE_WIDE = 1, MAY_BE_BFLOAT16 = 2, MAY_BE_FLOAT16 = 4 };

/* Copies a page, and says which formats may have a value that counts on it, by their top 16 bits. */
VECTORISED static int copy_and_filter(uint8_t *restrict to, const uint8_t *restrict from) {
    uint32_t wide = 0;
    uint16_t bfloat16 = 0, float16 = 0;
    memcpy(to, from, PAGE);
    for (int i = 0; i < PAGE / 4; i++) {
        uint32_t word;
        memcpy(&word, from + 4 * i, 4);
        wide |= (word == 0x7FFFFFFF) | ((word & 0x7F80FFFF) == 0x7F800000);
    }
    for (int i = 0; i < PAGE / 2; i++) {
        uint16_t half;
        memcpy(&half, from + 2 * i, 2);
        uint16_t is_largest = half == 0x7FFF;
        bfloat16 |= is_largest | ((uint16_t)(half | 0x8040) == 0xFFC0);
        float16 |= is_largest | ((uint16_t)(half | 0x8200) == 0xFE00);
    }
    return wide * MAY_BE_WIDE | bfloat16 * MAY_BE_BFLOAT16 | float16 * MAY_BE_FLOAT16;
}

static inline uint64_t element(const uint8_t *page, int index, int size) {
    uint64_t bits = 0;
    memcpy(&bits, page + index * size, size);
    return bits;
}

static bool are_close(const uint16_t *counts, int exponents, int spread, int total) {
    int inside = 0, most = 0;
    for (int i = 0; i < exponents; i++) {
        inside += counts[i] - (i >= spread ? counts[i - spread] : 0);
        if (inside > most) most = inside;
    }
    return 10 * most >= 9 * total;
}

/* `found` has a place for a NaN, then one for an infinity. */
static inline __attribute__((always_inline)) void examine(const uint8_t *page, const uint8_t *old, Format format,
                                                          int wanted, Finding found[2]) {
    int size = format.size, exponents = 1 << (8 * size - 1 - format.mantissa_bits);
    uint64_t largest = ~0ull >> (65 - 8 * size), infinity = (uint64_t)(exponents - 1) << format.mantissa_bits;
    uint64_t quiet = infinity | 1ull << (format.mantissa_bits - 1), widened = 0x7FFFFFFFE0000000;
    int first[2] = {-1, -1}, special[2] = {0}, finite[2] = {0}; /* the counts are by even and odd place */
    for (int i = 0; i < PAGE / size; i++) {
        uint64_t bits = element(page, i, size), magnitude = bits & largest;
        if (magnitude < infinity || bits == element(old, i, size)) continue;
        bool is_infinite = magnitude == infinity;
        if (!is_infinite && magnitude != quiet && bits != largest && bits != widened) return;
        if (first[is_infinite] < 0) first[is_infinite] = i;
        special[i % 2]++;
    }
    if (!special[0] && !special[1]) return;
    uint16_t counts[MOST_EXPONENTS] = {0};
    for (int i = 0; i < PAGE / size; i++) {
        uint64_t bits = element(page, i, size), magnitude = bits & largest;
        if (!magnitude || magnitude >= infinity || bits == element(old, i, size)) continue;
        finite[i % 2]++, counts[magnitude >> format.mantissa_bits]++;
    }
    int total = finite[0] + finite[1];
    if (exponents > 32) counts[0] = 0; /* only float16 is often subnormal */
    if (!are_close(counts, exponents, format.spread, total)) return;
    if (size == 2) { /* half of a wider value has these bits by chance */
        bool is_even = 4 * finite[0] >= total && 4 * finite[1] >= total;
        if (!(special[0] > 1 && special[1] > 1) && !(total >= ENOUGH_HALVES && is_even)) return;
    }
    for (int kind = 0; kind < 2; kind++)
        if (first[kind] >= 0 && wanted >> kind & 1 && !found[kind].size)
            found[kind] = (Finding){0, first[kind] * size, size, element(page, first[kind], size), total > 0};
}

/* Page `which[i]` of `data` goes to `to[i]`. What it replaces is at `old[i]`, or was zeros if that is null. */
EXPORT void store_pages(const uint8_t *data, size_t size, const int64_t *which, size_t count, uint8_t *const *to,
                        const uint8_t *const *old, int wanted, Finding found[2]) {
    for (size_t i = 0; i < count; i++) {
        size_t start = which[i] * PAGE, length = size - start < PAGE ? size - start : PAGE;
        uint8_t padded[PAGE];
        if (length < PAGE) memcpy(memset(padded, 0, PAGE), data + start, length);
        const uint8_t *page = length < PAGE ? padded : data + start, *before = old[i] ? old[i] : ZEROS;
        int formats = copy_and_filter(to[i], page);
        if (!wanted) continue;
        if (formats & MAY_BE_WIDE) examine(page, before, FLOAT32, wanted, found);
        if (formats & MAY_BE_WIDE) examine(page, before, FLOAT64, wanted, found);
        if (formats & MAY_BE_BFLOAT16) examine(page, before, BFLOAT16, wanted, found);
        if (formats & MAY_BE_FLOAT16) examine(page, before, FLOAT16, wanted, found);
        for (int kind = 0; kind < 2; kind++)
            if (wanted >> kind & 1 && found[kind].size) found[kind].page = which[i], wanted &= ~(1 << kind);
    }
}

EXPORT void gather_pages(const uint8_t *const *from, size_t count, uint8_t *to) {
    for (size_t i = 0; i < count; i++) memcpy(to + i * PAGE, from[i], PAGE);
}
