// A cooperative launch, whose blocks wait for each other.
// launches: 1
#include <cooperative_groups.h>

#include "common.h"

const unsigned N = 128;

__global__ void mirror(unsigned *data) {
    unsigned mine = data[N - 1 - THREAD];
    cooperative_groups::this_grid().sync();
    data[THREAD] = mine;
}

int main() {
    unsigned *data = counting(N);
    void *arguments[] = {&data};
    CHECK(cudaLaunchCooperativeKernel((void *)mirror, 2, N / 2, arguments));
    verify("mirrored", data, N, [](unsigned i) { return N - 1 - i; });
}
