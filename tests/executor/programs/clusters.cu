// The ways to give a kernel's cluster a shape. The test's expectations are those of CUDA's manual.
#include "answers.h"

__device__ void report(unsigned *sizes) { sizes[blockIdx.x] = __clusterSizeInBlocks(); }
__global__ void open_shape(unsigned *sizes) { report(sizes); }
__global__ void __cluster_dims__(2) pairs(unsigned *sizes) { report(sizes); }
__global__ void __launch_bounds__(32, 1, 4) bounded(unsigned *sizes) { report(sizes); }

typedef void Kernel(unsigned *);
static unsigned *sizes;

static cudaLaunchConfig_t configure(unsigned blocks, unsigned cluster) {
    static cudaLaunchAttribute shape = {cudaLaunchAttributeClusterDimension};
    shape.val.clusterDim = {cluster, 1, 1};
    return {dim3(blocks), dim3(1), 0, 0, &shape, cluster > 0};
}

// Each gives its answer, or minus the error.
static int launched(Kernel *kernel, unsigned blocks, unsigned cluster = 0) {
    cudaLaunchConfig_t config = configure(blocks, cluster);
    int size, status = cudaLaunchKernelEx(&config, kernel, sizes);
    MUST(cudaMemcpy(&size, sizes + blocks - 1, 4, cudaMemcpyDeviceToHost));
    return status ? -status : size;
}

static int largest(Kernel *kernel) {
    cudaLaunchConfig_t config = configure(16, 0);
    int size, status = cudaOccupancyMaxPotentialClusterSize(&size, kernel, &config);
    return status ? -status : size;
}

static int any_resident(Kernel *kernel, unsigned cluster = 0) {
    cudaLaunchConfig_t config = configure(16, cluster);
    int count, status = cudaOccupancyMaxActiveClusters(&count, kernel, &config);
    return status ? -status : count > 0;
}

static int width(Kernel *kernel) {
    cudaFuncAttributes attributes;
    int status = cudaFuncGetAttributes(&attributes, kernel);
    return status ? -status : attributes.requiredClusterWidth;
}

static int fix(Kernel *kernel, int blocks) {
    int status = cudaFuncSetAttribute(kernel, cudaFuncAttributeRequiredClusterWidth, blocks);
    if (!status) status = cudaFuncSetAttribute(kernel, cudaFuncAttributeRequiredClusterHeight, 1);
    if (!status) status = cudaFuncSetAttribute(kernel, cudaFuncAttributeRequiredClusterDepth, 1);
    return -status;
}

int main() {
    MUST(cudaMalloc(&sizes, 64));
    SHOW(launched(open_shape, 8)), SHOW(launched(open_shape, 8, 8)), SHOW(launched(open_shape, 9, 2));
    SHOW(largest(open_shape)), SHOW(any_resident(open_shape)), SHOW(any_resident(open_shape, 2));
    SHOW(width(pairs)), SHOW(largest(pairs)), SHOW(any_resident(pairs)), SHOW(any_resident(pairs, 4));
    SHOW(launched(pairs, 8)), SHOW(launched(pairs, 8, 4)), SHOW(fix(pairs, 4));
    SHOW(largest(bounded)), SHOW(launched(bounded, 8, 8));
    SHOW(fix(open_shape, 4)), SHOW(width(open_shape)), SHOW(launched(open_shape, 12));
}
