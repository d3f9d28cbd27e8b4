// Addresses that are used again after a free, by plain and by stream-ordered allocation, and after a reset.
// launches: 7
#include "common.h"

int main() {
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    for (unsigned round = 1; round <= 3; round++) {
        unsigned count = 1024 * round, *plain = counting(count, round), *ordered;
        affine<<<count / 128, 128, 0, stream>>>(plain, 2, 0);
        CHECK(cudaMallocAsync(&ordered, 4 * count, stream));
        CHECK(cudaMemcpyAsync(ordered, plain, 4 * count, cudaMemcpyDeviceToDevice, stream));
        affine<<<count / 128, 128, 0, stream>>>(ordered, 1, 5);
        verify("ordered", ordered, count, [=](unsigned i) { return 2 * (i + round) + 5; });
        CHECK(cudaFreeAsync(ordered, stream));
        CHECK(cudaFree(plain));
    }
    counting(64);
    CHECK(cudaDeviceReset());
    unsigned *fresh = counting(64);
    affine<<<1, 64>>>(fresh, 9, 0);
    verify("fresh", fresh, 64, [](unsigned i) { return 9 * i; });
}
