/* Gathers and scatters with AVX-512. Each returns false if the plain loop in memory.c is to do the work. */
#ifdef __AVX512BW__
#include <immintrin.h>

enum { HALF = 16, FEW_LANES = 3 };

INLINE __m512i lane_numbers(void) {
    return _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
}

/* Whether the active lanes of a half are `step` bytes apart. Then `start` is where its lane 0 would be. */
INLINE bool in_line(const u32 *at, __mmask16 active, u32 step, int64_t *start) {
    u32 first = __builtin_ctz(active);
    *start = (int64_t)at[first] - first * step;
    __m512i line = _mm512_add_epi32(_mm512_set1_epi32(*start),
                                    _mm512_mullo_epi32(lane_numbers(), _mm512_set1_epi32(step)));
    return !_mm512_mask_cmpneq_epi32_mask(active, _mm512_load_si512(at), line);
}

/* Bytes and halves come out of the aligned words that hold them, which cannot cross into another page. */
INLINE __m512i gather_small(const u8 *host, __m512i at) {
    __m512i exact = _mm512_add_epi32(at, _mm512_set1_epi32((uintptr_t)host & 3)), low = _mm512_set1_epi32(3);
    __m512i words = _mm512_i32gather_epi32(_mm512_andnot_si512(low, exact), host - ((uintptr_t)host & 3), 1);
    return _mm512_srlv_epi32(words, _mm512_slli_epi32(_mm512_and_si512(exact, low), 3));
}

/* Sixteen loads of four words and a transposition are much faster than four gathers. */
INLINE void load_quads(Warp *warp, const u8 *host, const u32 *at, u32 first) {
    __m512i quads[4];
    for (u32 n = 0; n < 4; n++) {
        quads[n] = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(host + at[n])));
        quads[n] = _mm512_inserti32x4(quads[n], _mm_loadu_si128((const void *)(host + at[n + 4])), 1);
        quads[n] = _mm512_inserti32x4(quads[n], _mm_loadu_si128((const void *)(host + at[n + 8])), 2);
        quads[n] = _mm512_inserti32x4(quads[n], _mm_loadu_si128((const void *)(host + at[n + 12])), 3);
    }
    __m512i low[] = {_mm512_unpacklo_epi32(quads[0], quads[1]), _mm512_unpacklo_epi32(quads[2], quads[3])};
    __m512i high[] = {_mm512_unpackhi_epi32(quads[0], quads[1]), _mm512_unpackhi_epi32(quads[2], quads[3])};
    _mm512_store_si512(cell(warp, 4, 0, first), _mm512_unpacklo_epi64(low[0], low[1]));
    _mm512_store_si512(cell(warp, 4, 1, first), _mm512_unpackhi_epi64(low[0], low[1]));
    _mm512_store_si512(cell(warp, 4, 2, first), _mm512_unpacklo_epi64(high[0], high[1]));
    _mm512_store_si512(cell(warp, 4, 3, first), _mm512_unpackhi_epi64(high[0], high[1]));
}

INLINE bool load_vectors(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) {
    const u8 *host = places->host;
    if (__builtin_popcount(mask) <= FEW_LANES || (element == 2 && ((uintptr_t)host + places->at[0]) & 1))
        return false;
    for (u32 first = 0; first < LANES; first += HALF) {
        __mmask16 active = mask >> first;
        const u32 *offsets = places->at + first;
        __m512i at = _mm512_load_si512(offsets);
        int64_t start;
        if (!active) continue;
        if (element == 1) {
            _mm_store_si128((void *)cell(warp, 1, 0, first), _mm512_cvtepi32_epi8(gather_small(host, at)));
        } else if (element == 2) {
            _mm256_store_si256((void *)cell(warp, 2, 0, first),
                               _mm512_cvtepi32_epi16(gather_small(host, at)));
        } else if (element == 4 && count == 1 && in_line(offsets, active, 4, &start)) {
            _mm512_store_si512(cell(warp, 4, 0, first), _mm512_maskz_loadu_epi32(active, host + start));
        } else if (element == 4 && in_line(offsets, active, 0, &start)) {
            for (u32 row = 0; row < count; row++)
                _mm512_store_si512(cell(warp, 4, row, first),
                                   _mm512_set1_epi32(get(host + start + 4 * row, 4)));
        } else if (element == 4 && count == 4) {
            load_quads(warp, host, offsets, first);
        } else if (element == 4) {
            for (u32 row = 0; row < count; row++)
                _mm512_store_si512(cell(warp, 4, row, first), _mm512_i32gather_epi32(at, host + 4 * row, 1));
        } else {
            for (u32 row = 0; row < count; row++)
                for (u32 lane = first; lane < first + HALF; lane += 8)
                    _mm512_store_si512(cell(warp, 8, row, lane),
                                       _mm512_i32gather_epi64(_mm256_load_si256((void *)(places->at + lane)),
                                                              host + 8 * row, 1));
        }
    }
    return true;
}

/* Only lanes in a line are worth it: the processor's scatter is no faster than a loop. */
INLINE bool store_vectors(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) {
    int64_t starts[2];
    if (element != 4 || count != 1) return false;
    for (u32 half = 0; half < 2; half++)
        if ((u16)(mask >> half * HALF) &&
            !in_line(places->at + half * HALF, mask >> half * HALF, 4, &starts[half]))
            return false;
    for (u32 half = 2; half--;) {
        __mmask16 active = mask >> half * HALF;
        if (!active) continue;
        _mm512_mask_storeu_epi32(places->host + starts[half], active,
                                 _mm512_load_si512(cell(warp, 4, 0, half * HALF)));
        if (!places->dirty) continue;
        places->dirty[(starts[half] + 4 * __builtin_ctz(active)) >> PAGE_BITS] = 1;
        places->dirty[(starts[half] + 4 * (31 - __builtin_clz(active)) + 3) >> PAGE_BITS] = 1;
    }
    return true;
}
#else
INLINE bool load_vectors(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) { return false; }
INLINE bool store_vectors(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) {
    return false;
}
#endif
