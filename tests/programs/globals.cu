// A module's variables: uninitialised, constant, managed, pointing to another, and a table of functions.
// launches: 2
// record: --examine reachable
#include "common.h"

__device__ unsigned totals[32];
__device__ unsigned bias[3] = {10, 20, 30};
__device__ unsigned *chosen = &bias[1];
__device__ unsigned *outside;
__constant__ unsigned factor;
__managed__ unsigned extra = 1;

__device__ unsigned twice(unsigned x) { return 2 * x; }
__device__ unsigned square(unsigned x) { return x * x; }
__device__ unsigned (*functions[2])(unsigned) = {twice, square};

__global__ void accumulate() {
    outside[THREAD] = totals[THREAD] += functions[THREAD % 2](THREAD) * factor + *chosen + extra;
}

int main() {
    unsigned *out = device_array<unsigned>(32), five = 5;
    CHECK(cudaMemcpyToSymbol(factor, &five, sizeof five));
    CHECK(cudaMemcpyToSymbol(outside, &out, sizeof out));
    accumulate<<<1, 32>>>();
    CHECK(cudaDeviceSynchronize());
    extra = 100;
    accumulate<<<1, 32>>>();
    verify("totals", out, 32, [](unsigned i) { return 10 * (i % 2 ? i * i : 2 * i) + 141; });
}
