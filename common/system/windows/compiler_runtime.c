/* What LLVM calls where the processor lacks an instruction, and no DLL of Windows has. Generated code finds
 * these among the exports of the process.
 */
#include <stdint.h>

#include "export.h"

typedef unsigned __int128 u128;
typedef __int128 i128;

typedef union {
    _Float16 value;
    uint16_t bits;
} Half;

typedef union {
    double value;
    uint64_t bits;
} Double;

/* A fiber's stack is committed whole, so it needs no probing. */
EXPORT __attribute__((naked)) void __chkstk(void) { __asm__("ret"); }

EXPORT float __extendhfsf2(_Float16 value) {
    uint64_t bits = (Half){value}.bits, size = bits & 0x7FFF;
    Double wide = {.bits = bits >> 15 << 63 | size << 42 | (size >= 0x7C00 ? 0x7FFull << 52 : 0)};
    return wide.value * 0x1p1008; /* the difference of the exponents' biases */
}

/* To the nearest, and from a tie to the even one. */
EXPORT _Float16 __truncdfhf2(double value) {
    uint64_t bits = (Double){value}.bits, fraction = bits & ((1ull << 52) - 1), half;
    int exponent = (int)(bits >> 52 & 0x7FF) - 1023;
    if (exponent > 15) {
        half = exponent == 1024 && fraction ? 0x7E00 | fraction >> 42 : 0x7C00;
    } else if (exponent < -25) {
        half = 0;
    } else {
        int lowest = exponent < -14 ? -14 : exponent, dropped = 42 + lowest - exponent;
        fraction |= 1ull << 52;
        fraction += (1ull << (dropped - 1)) - 1 + (fraction >> dropped & 1);
        half = ((uint64_t)(lowest + 14) << 10) + (fraction >> dropped);
    }
    return (Half){.bits = bits >> 63 << 15 | half}.value;
}

/* Through a volatile, or the compiler would join the two conversions into a call of this function. */
EXPORT _Float16 __truncsfhf2(float value) {
    volatile double wide = value;
    return __truncdfhf2(wide);
}

EXPORT u128 __udivti3(u128 dividend, u128 divisor) {
    u128 quotient = 0;
    for (int bit = 127; bit >= 0; bit--)
        if (dividend >> bit >= divisor) dividend -= divisor << bit, quotient |= (u128)1 << bit;
    return quotient;
}

static u128 magnitude(i128 value) { return value < 0 ? -(u128)value : (u128)value; }

EXPORT i128 __divti3(i128 dividend, i128 divisor) {
    u128 quotient = __udivti3(magnitude(dividend), magnitude(divisor));
    return (dividend < 0) == (divisor < 0) ? quotient : -quotient;
}

EXPORT u128 __umodti3(u128 dividend, u128 divisor) { return dividend - __udivti3(dividend, divisor) * divisor; }
EXPORT i128 __modti3(i128 dividend, i128 divisor) { return dividend - (u128)__divti3(dividend, divisor) * divisor; }
