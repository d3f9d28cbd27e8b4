// Everyday kernels, all with one signature. `a` and `b` are n by n, with values in [0, 1); `out` starts as zeros.
#include <cuda_fp16.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

#define KERNEL(name) \
    extern "C" __global__ void name(const float* __restrict__ a, const float* __restrict__ b, float* out, int n)

__device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class Combine>
__device__ float over_block(float value, Combine combine) {
    __shared__ float partial[8];
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[threadIdx.x % 8];
    for (int step = 4; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

__device__ float block_sum(float value) { return over_block(value, [](float x, float y) { return x + y; }); }

KERNEL(streaming) { out[thread()] = 2.5f * a[thread()] + b[thread()]; }

KERNEL(stencil) {
    int i = thread(), x = i % n, y = i / n;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1) out[i] = a[i - 1] + a[i + 1] + a[i - n] + a[i + n] - 4 * a[i];
}

KERNEL(transpose) {
    __shared__ float tile[16][17];
    int x = threadIdx.x % 16, y = threadIdx.x / 16, left = blockIdx.x % (n / 16) * 16, top = blockIdx.x / (n / 16) * 16;
    tile[y][x] = a[(top + y) * n + left + x];
    __syncthreads();
    out[(left + y) * n + top + x] = tile[x][y];
}

KERNEL(tiled_matmul) {
    __shared__ float rows[16][16], columns[16][16];
    int x = threadIdx.x % 16, y = threadIdx.x / 16, left = blockIdx.x % (n / 16) * 16, top = blockIdx.x / (n / 16) * 16;
    float sum = 0;
    for (int start = 0; start < n / 16; start += 16) {
        rows[y][x] = a[(top + y) * n + start + x];
        columns[y][x] = b[(start + y) * n + left + x];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += rows[y][k] * columns[k][x];
        __syncthreads();
    }
    out[(top + y) * n + left + x] = sum;
}

KERNEL(reduction) {
    float sum = block_sum(a[thread()] * b[thread()]);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL(softmax) {
    float x = a[thread()], e = expf(x - over_block(x, [](float x, float y) { return fmaxf(x, y); }));
    out[thread()] = e / block_sum(e);
}

KERNEL(layer_norm) {
    float x = a[thread()], centred = x - block_sum(x) / 256;
    out[thread()] = centred * rsqrtf(block_sum(centred * centred) / 256 + 1e-5f) * b[threadIdx.x];
}

KERNEL(gelu) {
    float x = 8 * a[thread()] - 4;
    out[thread()] = 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
}

KERNEL(histogram) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[int(a[thread()] * 256)], 1);
    __syncthreads();
    atomicAdd((unsigned*)out + blockIdx.x % 64 * 256 + threadIdx.x, bins[threadIdx.x]);
}

KERNEL(divergent_loop) {
    float cx = 3 * a[thread()] - 2, cy = 2 * b[thread()] - 1, x = 0, y = 0;
    int turns = 0;
    for (; turns < 64 && x * x + y * y < 4; turns++) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
    }
    out[thread()] = turns;
}

KERNEL(block_sort) {
    using Sort = cub::BlockRadixSort<float, 256, 1>;
    __shared__ Sort::TempStorage storage;
    float keys[1] = {a[thread()]};
    Sort(storage).Sort(keys);
    out[thread()] = keys[0];
}

KERNEL(block_scan) {
    using Scan = cub::BlockScan<int, 256>;
    __shared__ Scan::TempStorage storage;
    int value = a[thread()] * 1000;
    Scan(storage).InclusiveSum(value, value);
    out[thread()] = value;
}

KERNEL(half_polynomial) {
    __half2 x = __floats2half2_rn(a[thread()], b[thread()]), y = x;
    for (int term = 0; term < 32; term++) y = __hfma2(y, x, __float2half2_rn(1.0f / (term + 1)));
    out[thread()] = __low2float(y) + __high2float(y);
}

KERNEL(double_math) { out[thread()] = log(1.0 + a[thread()]) / sqrt(1.0 + b[thread()]); }
