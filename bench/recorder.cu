// Workloads for bench/recorder.py. Each prints the seconds that its timed part took, and a result to check.
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <x86intrin.h>

#include <chrono>

template <class F>
static double timed(F work) {
    cudaDeviceSynchronize();
    nvtxRangePushA("timed");
    auto start = std::chrono::steady_clock::now();
    work();
    cudaDeviceSynchronize();
    auto end = std::chrono::steady_clock::now();
    nvtxRangePop();
    return std::chrono::duration<double>(end - start).count();
}

// Output that does not compress, and that differs in each round.
__global__ void stir(unsigned *out, const unsigned *in, unsigned round) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    unsigned x = (in[i] + round + i) * 2654435761u;
    x = (x ^ x >> 15) * 2246822519u;
    out[i] = x ^ x >> 13;
}

// Each of `layers` launches writes the next slice of one allocation, as a network's activations are written.
static void write_slices(size_t layers, size_t words, int rounds) {
    unsigned *data, last;
    cudaMalloc(&data, 4 * words * (layers + 1));
    cudaMemset(data, 0, 4 * words * (layers + 1));
    stir<<<words / 256, 256>>>(data, data, 0);
    double seconds = timed([&] {
        for (int round = 0; round < rounds; round++)
            for (size_t i = 0; i < layers; i++)
                stir<<<words / 256, 256>>>(data + (i + 1) * words, data + i * words, round);
    });
    if (cudaMemcpy(&last, data + layers * words, 4, cudaMemcpyDeviceToHost)) exit(1);
    printf("%.9f %u\n", seconds, last);
}

static void call_often(long times) {
    CUcontext context;
    long found = 0;
    cuCtxGetCurrent(&context);
    double seconds = timed([&] {
        for (long i = 0; i < times; i++) found += !cuCtxGetCurrent(&context) && context;
    });
    printf("%.9f %ld\n", seconds, found);
}

// Prints bytes a second.
static void measure_bandwidth() {
    const size_t size = 2ul << 30;
    char *data;
    cudaMalloc(&data, 2 * size);
    cudaMemcpy(data, data + size, size, cudaMemcpyDeviceToDevice);
    double seconds = timed([&] {
        for (int i = 0; i < 10; i++) cudaMemcpyAsync(data, data + size, size, cudaMemcpyDeviceToDevice);
    });
    printf("%.0f 0\n", 20 * size / seconds);
}

// Prints the seconds of one reading of the processor's counter.
static void measure_clock() {
    const int times = 1000000;
    printf("%.12f 0\n", timed([&] { for (int i = 0; i < times; i++) __rdtsc(); }) / times);
}

int main(int, char **argv) {
    if (cudaFree(0)) return 1;
    if (!strcmp(argv[1], "calls")) call_often(atol(argv[2]));
    if (!strcmp(argv[1], "slices")) write_slices(atol(argv[2]), atol(argv[3]) << 18, atoi(argv[4]));
    if (!strcmp(argv[1], "clock")) measure_clock();
    if (!strcmp(argv[1], "bandwidth")) measure_bandwidth();
}
