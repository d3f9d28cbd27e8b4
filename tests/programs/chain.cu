// A chain of integer kernels, each of which reads what the last one wrote.
// launches: 5
#include "common.h"

const unsigned N = 1024;

extern "C" __global__ void seed(unsigned *out) { out[THREAD] = THREAD * 2654435761u; }
extern "C" __global__ void scramble(unsigned *out, const unsigned *in) {
    out[THREAD] = in[THREAD] ^ in[THREAD] >> 13;
}
extern "C" __global__ void blend(unsigned *out, const unsigned *in) {
    out[THREAD] = in[THREAD] + in[(THREAD + 1) % N];
}
extern "C" __global__ void reverse(unsigned *out, const unsigned *in) { out[N - 1 - THREAD] = in[THREAD]; }
extern "C" __global__ void count_bits(unsigned *out, const unsigned *in) { out[THREAD] = __popc(in[THREAD]); }

static unsigned scrambled(unsigned i) { return i % N * 2654435761u ^ i % N * 2654435761u >> 13; }

int main() {
    unsigned *a = device_array<unsigned>(N), *b = device_array<unsigned>(N);
    seed<<<N / 128, 128>>>(a);
    scramble<<<N / 128, 128>>>(b, a);
    blend<<<N / 128, 128>>>(a, b);
    reverse<<<N / 128, 128>>>(b, a);
    count_bits<<<N / 128, 128>>>(a, b);
    verify("bits", a, N,
           [](unsigned i) { return __builtin_popcount(scrambled(N - 1 - i) + scrambled(N - i)); });
}
