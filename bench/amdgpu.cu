// The kernels of bench/amdgpu.py, for nvcc and for clang as HIP. Hot loops are not unrolled, so that one turn does
// the same work in both.
#ifdef __HIP__
#include <hip/hip_runtime.h>

#include "amdgpu_wmma.h"
#define EXCHANGE(x, lanes) __shfl_xor(x, lanes, 32)
#else
#include <mma.h>
namespace wmma = nvcuda::wmma;
constexpr int WAVE = 32;
#define EXCHANGE(x, lanes) __shfl_xor_sync(~0u, x, lanes)
#endif

constexpr int SIDE = 4096;

// A block of 128 threads makes 64 by 64 elements. A wave makes 32 rows of them, and as many columns as it has lanes.
extern "C" __global__ void __launch_bounds__(128) wmma_gemm(const half *a, const half *b, float *c) {
    using namespace wmma;
    constexpr int ACROSS = WAVE / 16;
    __shared__ __attribute__((aligned(32))) half rows[64][40], columns[64][40];
    int top = threadIdx.x / 64 * 32, left = threadIdx.x % 64 / WAVE * WAVE;
    fragment<accumulator, 16, 16, 16, float> sums[2][ACROSS];
    for (int n = 0; n < 2 * ACROSS; n++) fill_fragment(sums[n / ACROSS][n % ACROSS], 0);
#pragma unroll 1
    for (int start = 0; start < SIDE; start += 32) {
        for (int n = 0; n < 2; n++) {
            int row = threadIdx.x / 4 + 32 * n, k = threadIdx.x % 4 * 8;
            *(int4 *)&rows[row][k] = *(const int4 *)&a[(blockIdx.y * 64 + row) * SIDE + start + k];
            *(int4 *)&columns[row][k] = *(const int4 *)&b[(blockIdx.x * 64 + row) * SIDE + start + k];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 32; k += 16) {
            fragment<matrix_a, 16, 16, 16, half, row_major> x[2];
            fragment<matrix_b, 16, 16, 16, half, col_major> y[ACROSS];
            for (int n = 0; n < 2; n++) load_matrix_sync(x[n], &rows[top + 16 * n][k], 40);
            for (int n = 0; n < ACROSS; n++) load_matrix_sync(y[n], &columns[left + 16 * n][k], 40);
            for (int m = 0; m < 2; m++)
                for (int n = 0; n < ACROSS; n++) mma_sync(sums[m][n], x[m], y[n], sums[m][n]);
        }
        __syncthreads();
    }
    c += (blockIdx.y * 64 + top) * SIDE + blockIdx.x * 64 + left;
    for (int m = 0; m < 2; m++)
        for (int n = 0; n < ACROSS; n++) store_matrix_sync(c + m * 16 * SIDE + n * 16, sums[m][n], SIDE, mem_row_major);
}

// A block of 256 threads makes 128 by 128 elements, of an A that is stored transposed.
extern "C" __global__ void __launch_bounds__(256) f32_gemm(const float4 *a, const float4 *b, float4 *c) {
    __shared__ float4 rows[8][32], columns[8][32];
    int x = threadIdx.x % 16, y = threadIdx.x / 16, k = threadIdx.x / 32, i = threadIdx.x % 32;
    float sums[8][8] = {};
#pragma unroll 1
    for (int start = 0; start < SIDE; start += 8) {
        rows[k][i] = a[(start + k) * (SIDE / 4) + blockIdx.y * 32 + i];
        columns[k][i] = b[(start + k) * (SIDE / 4) + blockIdx.x * 32 + i];
        __syncthreads();
#pragma unroll
        for (int step = 0; step < 8; step++) {
            float4 p = rows[step][y], q = rows[step][y + 16], r = columns[step][x], s = columns[step][x + 16];
            float left[] = {p.x, p.y, p.z, p.w, q.x, q.y, q.z, q.w}, right[] = {r.x, r.y, r.z, r.w, s.x, s.y, s.z, s.w};
#pragma unroll
            for (int n = 0; n < 64; n++) sums[n / 8][n % 8] += left[n / 8] * right[n % 8];
        }
        __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < 16; n++) {
        const float *sum = &sums[n / 2][n % 2 * 4];
        int row = blockIdx.y * 128 + n / 8 * 64 + y * 4 + n / 2 % 4;
        c[row * (SIDE / 4) + blockIdx.x * 32 + n % 2 * 16 + x] = make_float4(sum[0], sum[1], sum[2], sum[3]);
    }
}

template <class Function>
__device__ void each_element(const float4 *in, float4 *out, int count, Function one) {
#pragma unroll 1
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        float4 x = in[i];
        out[i] = make_float4(one(x.x), one(x.y), one(x.z), one(x.w));
    }
}

extern "C" __global__ void gelu(const float4 *in, float4 *out, int count) {
    each_element(in, out, count, [](float x) { return 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x))); });
}

extern "C" __global__ void silu(const float4 *in, float4 *out, int count) {
    each_element(in, out, count, [](float x) { return x / (1 + expf(-x)); });
}

// Each 32 threads take the softmax of rows of 128.
extern "C" __global__ void softmax(const float4 *in, float4 *out, int count) {
#pragma unroll 1
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        float4 x = in[i];
        float most = fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w));
        for (int lanes = 16; lanes; lanes /= 2) most = fmaxf(most, EXCHANGE(most, lanes));
        x = make_float4(expf(x.x - most), expf(x.y - most), expf(x.z - most), expf(x.w - most));
        float sum = x.x + x.y + x.z + x.w;
        for (int lanes = 16; lanes; lanes /= 2) sum += EXCHANGE(sum, lanes);
        sum = 1 / sum;
        out[i] = make_float4(x.x * sum, x.y * sum, x.z * sum, x.w * sum);
    }
}
