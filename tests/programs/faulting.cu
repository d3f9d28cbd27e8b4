// A kernel that stores far outside any allocation, after one that is fine.
// launches: 2
// verdicts: identical=1 faulted=1
#include "common.h"

int main() {
    unsigned *data = counting(64);
    affine<<<1, 64>>>(data, 2, 0);
    verify("before", data, 64, [](unsigned i) { return 2 * i; });
    affine<<<1, 64>>>(data + (1ull << 36), 2, 0);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
