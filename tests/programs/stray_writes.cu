// With more memory than is cheap to examine: writes through an encoded pointer, through one that is stored
// unaligned, and far outside the allocation given. A later launch reads each.
// launches: 6
#include "common.h"

const unsigned N = 256;
const size_t KEY = 0x5A5A5A5A5A5A5A5A;

__global__ void encoded(size_t address) { ((unsigned *)(address ^ KEY))[THREAD] += 1; }
__global__ void outside(unsigned *given, ptrdiff_t distance) { given[distance + THREAD] += 3; }

__global__ void unaligned(const char *packed) {
    unsigned *data;
    memcpy(&data, packed + 3, sizeof data);
    data[THREAD] += 2;
}

int main() {
    device_array<char>(160 << 20);
    unsigned *data = counting(N), *other = counting(N);
    char *packed = device_array<char>(16);
    CHECK(cudaMemcpy(packed + 3, &data, sizeof data, cudaMemcpyHostToDevice));
    encoded<<<1, N>>>((size_t)data ^ KEY);
    affine<<<1, N>>>(data, 2, 0);
    unaligned<<<1, N>>>(packed);
    affine<<<1, N>>>(data, 2, 0);
    outside<<<1, N>>>(other, data - other);
    affine<<<1, N>>>(data, 2, 0);
    verify("data", data, N, [](unsigned i) { return 8 * i + 22; });
}
