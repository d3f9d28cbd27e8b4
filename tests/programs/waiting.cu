// Two kernels that wait for each other, and one that waits for the host. Each gives up after ten seconds.
// launches: 4
// record: --timeout 0.3
// verdicts: identical=3 unchecked=1
#include "common.h"

__device__ unsigned await(volatile unsigned *flag) {
    for (int tries = 0; !*flag && tries < 10000; tries++) __nanosleep(1000000);
    return *flag;
}

__global__ void meet(volatile unsigned *flags, int me) {
    flags[me] = me + 1;
    __threadfence();
    flags[2 + me] = await(&flags[1 - me]);
}

__global__ void listen(volatile unsigned *flag, unsigned *heard) { *heard = await(flag); }

int main() {
    unsigned *flags = device_array<unsigned>(32), *flag;
    CHECK(cudaMemset(flags, 0, 128));
    CHECK(cudaDeviceSynchronize());
    cudaStream_t streams[2];
    for (cudaStream_t &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int i = 0; i < 2; i++) meet<<<1, 1, 0, streams[i]>>>(flags, i);
    verify("met", flags + 2, 2, [](unsigned i) { return 2 - i; });

    CHECK(cudaMallocHost(&flag, 4));
    *flag = 0;
    listen<<<1, 1>>>(flag, flags);
    *(volatile unsigned *)flag = 42;
    verify("heard", flags, 1, [](unsigned) { return 42; });
    affine<<<1, 32>>>(flags, 2, 0);
    verify("alone again", flags, 1, [](unsigned) { return 84; });
}
