// What the programs share. Each checks its results against the host's, and prints a digest of them.
#pragma once
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check((int)(call), #call, __LINE__)
#define EXPECT(truth) check(!(truth), #truth, __LINE__)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

static void check(int status, const char *what, int line) {
    if (!status) return;
    printf("line %d: %s: %d\n", line, what, status);
    exit(1);
}

template <class T>
static T *device_array(size_t count) {
    T *data;
    CHECK(cudaMalloc(&data, count * sizeof(T)));
    return data;
}

// The count must be a multiple of 32.
static unsigned *counting(unsigned count, unsigned first = 0) {
    unsigned *host = (unsigned *)malloc(4 * count), *data = device_array<unsigned>(count);
    for (unsigned i = 0; i < count; i++) host[i] = first + i;
    CHECK(cudaMemcpy(data, host, 4 * count, cudaMemcpyHostToDevice));
    free(host);
    return data;
}

// Element i of `data`, wherever that is, must be `expected(i)`.
template <class F>
static void verify(const char *name, const unsigned *data, unsigned count, F expected) {
    unsigned *host = (unsigned *)malloc(4 * count), digest = 0;
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(host, data, 4 * count, cudaMemcpyDefault));
    for (unsigned i = 0; i < count; i++) {
        if (host[i] != (unsigned)expected(i))
            printf("%s[%u] is %u, not %u\n", name, i, host[i], (unsigned)expected(i)), exit(1);
        digest = digest * 31 + host[i];
    }
    printf("%s %08x\n", name, digest);
    free(host);
}

static __global__ void affine(unsigned *data, unsigned factor, unsigned term) {
    data[THREAD] = data[THREAD] * factor + term;
}
