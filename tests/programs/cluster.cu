// A launch in clusters, whose blocks read each other's shared memory.
// launches: 1
#include "common.h"

__global__ void swap(unsigned *data) {
    __shared__ unsigned tile[64];
    tile[threadIdx.x] = data[THREAD];
    __cluster_barrier_arrive(), __cluster_barrier_wait();
    data[THREAD] =
        ((unsigned *)__cluster_map_shared_rank(tile, __clusterRelativeBlockRank() ^ 1))[threadIdx.x];
    __cluster_barrier_arrive(), __cluster_barrier_wait();
}

int main() {
    unsigned *data = counting(256);
    cudaLaunchAttribute pairs = {cudaLaunchAttributeClusterDimension};
    pairs.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config = {dim3(4), dim3(64), 0, 0, &pairs, 1};
    CHECK(cudaLaunchKernelEx(&config, swap, data));
    verify("swapped", data, 256, [](unsigned i) { return i ^ 64; });
}
