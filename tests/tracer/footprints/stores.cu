// Kernels for test_footprints.py. Each takes (out, n, step), and stores only ones.
#include <assert.h>
#include <stdio.h>

#define KERNEL(name) extern "C" __global__ void name(int *out, int n, int step)
#define THREAD (int)(blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(guarded) {
    if (THREAD < n) out[THREAD] = 1;
}
KERNEL(grid_stride) {
    for (size_t i = THREAD; i < n; i += gridDim.x * blockDim.x) out[i] = 1;
}
KERNEL(long_loop) {
#pragma unroll 1
    for (int i = threadIdx.x; i < n; i += step) out[i ^ 1] = 1;
}
KERNEL(rows) {
    int *row = out + THREAD / 32 * (n / 8);
    for (int i = threadIdx.x % 32; i < n / 8; i += 32) row[i] = 1;
}
KERNEL(backwards) {
    if (THREAD < n) out[-THREAD * step] = 1;
}
KERNEL(transposed) {
    int row = THREAD / step, column = THREAD % step;
    out[column * (192 / step + 1) + row] = 1;
}
KERNEL(vectors) {
    assert(n > 0);
    if (n < 0) printf("%d", n);
    reinterpret_cast<int4 *>(out)[THREAD] = {1, 1, 1, 1};
}
KERNEL(atomics) { atomicOr(out + (THREAD * step & 63), 1); }
KERNEL(wrapping) { out[(unsigned short)(THREAD * step - 100) >> 4] = 1; }
KERNEL(loaded_byte) { out[(unsigned char)~out[-1]] = 1; }
KERNEL(through_shared) {
    __shared__ int tile[64];
    tile[threadIdx.x] = 1;
    __syncthreads();
    out[min(THREAD, n)] = tile[63 - threadIdx.x];
}

// These have no bound.
KERNEL(loaded_pointer) { **(int **)out = 1; }
KERNEL(until_zero) {
    for (int *at = out; *at; at += step) *at = 1;
}
__noinline__ __device__ void store(int *at) { *at = 1; }
KERNEL(by_a_call) { store(out + THREAD); }
KERNEL(heap) { out[0] = !!malloc(n); }
KERNEL(tensor_map) {
    asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%1];" ::"l"(out), "r"(n));
}
KERNEL(discarding) { asm volatile("discard.global.L2 [%0], 128;" ::"l"(out)); }
