/* `mma.m16n8k16` on f16 factors, with the bits of `lowering/instructions/matrix/tensor_core.py`.
 *
 * That code finds each lane's results from whole rows and columns, so it decodes every factor many times. Here
 * each is decoded once. A product of two f16 is exact in a float, so one scale serves all terms of a sum.
 */
#include "runtime.h"

enum { ROWS = 16, COLUMNS = 8, DEPTH = 16, KEPT_BITS = 25, EXPONENT = 0x7F800000 };

/* Each lane's elements in the order of its registers, as floats. */
typedef struct {
    float a[8][LANES], b[4][LANES], sums[4][LANES];
} Fragments;

typedef float Floats __attribute__((vector_size(4 * COLUMNS)));
typedef int32_t Ints __attribute__((vector_size(4 * COLUMNS)));
typedef double Doubles __attribute__((vector_size(8 * COLUMNS)));
typedef int64_t Longs __attribute__((vector_size(8 * COLUMNS)));

/* Macros, since a function that takes vectors has a calling convention for each level of x86-64. */
#define CONVERT __builtin_convertvector
#define SELECT(mask, a, b) ((Floats)(((mask) & (Ints)(a)) | (~(mask) & (Ints)(b))))
#define LARGER(a, b) SELECT((a) > (b), a, b)
#define IS_FINITE(x) (((Ints)(x) & EXPONENT) != EXPONENT)
/* The power of two of a number's exponent, which is `least` for a subnormal. Zero has none. */
#define UNIT(x, least) ((Floats)(((x) != 0) & (Ints)LARGER((Floats)((Ints)(x) & EXPONENT), (Floats){0} + (least))))

/* The sums are truncated. For an f16 accumulator they are rounded to odd, so that they can be rounded again. */
EXPORT void warp_half_product(Fragments *fragments, u32 to_half) {
    Floats a[ROWS][DEPTH / COLUMNS], a_units[ROWS][DEPTH / COLUMNS], b[DEPTH], b_units[DEPTH], sums[ROWS];
    for (u32 lane = 0; lane < LANES; lane++)
        for (u32 n = 0; n < 4; n++) {
            u32 group = lane / 4, half = n / 2, place = lane % 4 * 2 + n % 2;
            a[group + 8 * half][0][place] = fragments->a[n][lane];
            a[group + 8 * half][1][place] = fragments->a[4 + n][lane];
            b[place + 8 * half][group] = fragments->b[n][lane];
            sums[group + 8 * half][place] = fragments->sums[n][lane];
        }
    for (u32 n = 0; n < DEPTH; n++) {
        b_units[n] = UNIT(b[n], 0x1p-14f);
        a_units[n][0] = UNIT(a[n][0], 0x1p-14f), a_units[n][1] = UNIT(a[n][1], 0x1p-14f);
    }
    for (u32 row = 0; row < ROWS; row++) {
        const float *left = (float *)a[row], *left_units = (float *)a_units[row];
        Floats addend = sums[row], plain = addend, terms[DEPTH];
        Floats top = UNIT(addend, to_half ? 0x1p-14f : 0x1p-126f);
        for (u32 k = 0; k < DEPTH; k++) {
            Floats unit = left_units[k] * b_units[k];
            top = LARGER(unit, top);
            plain += terms[k] = left[k] * b[k];
        }
        /* No product is below 2 ** -48, so with a smaller top they are all zeros, and the addend stays whole. */
        Ints finite = IS_FINITE(plain), only_addend = top < 0x1p-64f;
        Floats scale = (1 << KEPT_BITS) / SELECT(finite & ~only_addend, top, (Floats){0} + 1);
        Ints products = {0};
        for (u32 k = 0; k < DEPTH; k++) products += CONVERT((Floats)(finite & (Ints)(terms[k] * scale)), Ints);
        Ints aligned = CONVERT((Floats)(finite & (Ints)(addend * scale)), Ints);
        Longs total = (Longs)((CONVERT(products, Doubles) + CONVERT(aligned, Doubles)) / CONVERT(scale, Doubles));
        int64_t below = (1 << 29) - 1, odd = to_half ? below + 1 : 0;
        Floats sum = CONVERT((Doubles)((total | (((total & below) + below) & odd)) & ~below), Floats);
        sums[row] = SELECT(finite & ~only_addend, sum, plain);
    }
    for (u32 lane = 0; lane < LANES; lane++)
        for (u32 n = 0; n < 4; n++) fragments->sums[n][lane] = sums[lane / 4 + n / 2 * 8][lane % 4 * 2 + n % 2];
}
