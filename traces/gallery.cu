// Small kernels of many ordinary kinds, one launch each. bench/planted_faults.py plants faults in their PTX.

#include <cuda_fp16.h>

#include <cstdint>
#include <cstdio>
#include <vector>

const int N = 1024, SIDE = 32, TILE = 16, BLOCK = 128;
const unsigned ALL = 0xffffffffu;

extern "C" __global__ void mix(const uint32_t *in, uint32_t *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  uint32_t x = in[i];
  x ^= x >> 15;
  x *= 0x2c1b3c6du;
  x ^= x << 7;
  x += (int)x >> 11;
  out[i] = x > 0x80000000u ? x - i : x + __popc(x);
}

extern "C" __global__ void block_sum(const int *in, int *sums) {
  __shared__ int partial[BLOCK / 32];
  int value = in[blockIdx.x * BLOCK + threadIdx.x] >> 8;
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(ALL, value, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0] + partial[1] + partial[2] + partial[3];
}

extern "C" __global__ void scan(const int *in, int *out) {
  __shared__ int totals[BLOCK / 32];
  int i = blockIdx.x * BLOCK + threadIdx.x, lane = threadIdx.x % 32, value = in[i] & 0xff;
  for (int step = 1; step < 32; step *= 2) {
    int below = __shfl_up_sync(ALL, value, step);
    if (lane >= step) value += below;
  }
  if (lane == 31) totals[threadIdx.x / 32] = value;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / 32; warp++) value += totals[warp];
  out[i] = value;
}

extern "C" __global__ void matmul(const float *a, const float *b, float *c, int side) {
  __shared__ float rows[TILE][TILE], columns[TILE][TILE];
  int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
  float sum = 0;
  for (int start = 0; start < side; start += TILE) {
    rows[threadIdx.y][threadIdx.x] = a[y * side + start + threadIdx.x];
    columns[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * side + x];
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < TILE; k++) sum += rows[threadIdx.y][k] * columns[k][threadIdx.x];
    __syncthreads();
  }
  c[y * side + x] = sum;
}

extern "C" __global__ void softmax(const float *in, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = in[i], most = value;
  for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(ALL, most, step));
  float power = expf(value - most), sum = power;
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(ALL, sum, step);
  out[i] = power / sum;
}

extern "C" __global__ void histogram(const uint32_t *in, uint32_t *bins) {
  __shared__ uint32_t local[32];
  if (threadIdx.x < 32) local[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&local[in[blockIdx.x * BLOCK + threadIdx.x] >> 27], 1);
  __syncthreads();
  if (threadIdx.x < 32) atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

extern "C" __global__ void bitonic(const int *in, int *out) {
  __shared__ int keys[BLOCK];
  int t = threadIdx.x;
  keys[t] = in[blockIdx.x * BLOCK + t];
#pragma unroll 1
  for (int size = 2; size <= BLOCK; size *= 2)
#pragma unroll 1
    for (int gap = size / 2; gap; gap /= 2) {
      __syncthreads();
      int other = t ^ gap;
      if (other > t && (keys[t] > keys[other]) == !(t & size)) {
        int held = keys[t];
        keys[t] = keys[other];
        keys[other] = held;
      }
    }
  __syncthreads();
  out[blockIdx.x * BLOCK + t] = keys[t];
}

extern "C" __global__ void stencil(const float *in, float *out, int side) {
  int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y, i = y * side + x;
  if (x == 0 || y == 0 || x == side - 1 || y == side - 1) out[i] = in[i];
  else out[i] = in[i] + 0.1f * (in[i - 1] + in[i + 1] + in[i - side] + in[i + side] - 4 * in[i]);
}

extern "C" __global__ void quantise(const float *in, int8_t *codes, __half *halves, double *precise) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  codes[i] = max(-127, min(127, __float2int_rn(__fmul_rn(in[i], 40.f))));
  halves[i] = __float2half_rn(__fdiv_rn(in[i], 3.f));
  precise[i] = __dsqrt_rn(__fma_rn(in[i], in[i], 1.0));
}

__device__ __noinline__ int collatz_steps(uint32_t n) {
  int steps = 0;
  for (; n > 1 && steps < 60; steps++) n = n & 1 ? 3 * n + 1 : n >> 1;
  return steps;
}

extern "C" __global__ void collatz(const uint32_t *in, int *steps, uint32_t *long_ones) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, count = collatz_steps(in[i] >> 22);
  uint32_t votes = __ballot_sync(ALL, count > 30);
  steps[i] = count;
  if (i % 32 == 0) long_ones[i / 32] = votes;
}

extern "C" __global__ void row_sums(const float *in, float *sums) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  sums[row] = in[4 * row] + in[4 * row + 1] + in[4 * row + 2] + in[4 * row + 3];
}

extern "C" __global__ void scale(const float *in, float *out, float factor, int from) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = __fmul_rn(in[i], i >= from ? factor : 1.f);
}

template <typename T> T *zeros(size_t count) {
  T *memory;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemset(memory, 0, count * sizeof(T));
  return memory;
}

int main() {
  std::vector<uint32_t> words(N);
  std::vector<float> reals(N);
  uint32_t state = 12345;
  for (int i = 0; i < N; i++) {
    words[i] = state = state * 1664525u + 1013904223u;
    reals[i] = (int)state / 7e8f;
  }
  uint32_t *random = zeros<uint32_t>(N), *mixed = zeros<uint32_t>(N);
  float *input = zeros<float>(N), *product = zeros<float>(N);
  cudaMemcpy(random, words.data(), 4 * N, cudaMemcpyHostToDevice);
  cudaMemcpy(input, reals.data(), 4 * N, cudaMemcpyHostToDevice);
  // One allocation for outputs of three types, as in a framework's pool.
  char *pool = zeros<char>(11 * N);
  float *copy = zeros<float>(N), *scaled = zeros<float>(N);
  dim3 tiles(SIDE / TILE, SIDE / TILE), tile(TILE, TILE);

  mix<<<N / BLOCK, BLOCK>>>(random, mixed, N - 3);
  block_sum<<<N / BLOCK, BLOCK>>>((int *)mixed, zeros<int>(N / BLOCK));
  scan<<<N / BLOCK, BLOCK>>>((int *)mixed, zeros<int>(N));
  matmul<<<tiles, tile>>>(input, input, product, SIDE);
  softmax<<<N / BLOCK, BLOCK>>>(input, zeros<float>(N));
  histogram<<<N / BLOCK, BLOCK>>>(mixed, zeros<uint32_t>(32));
  bitonic<<<N / BLOCK, BLOCK>>>((int *)mixed, zeros<int>(N));
  cudaMemcpy(copy, product, 4 * N, cudaMemcpyDeviceToDevice);
  stencil<<<tiles, tile>>>(copy, zeros<float>(N), SIDE);
  quantise<<<N / BLOCK, BLOCK>>>(input, (int8_t *)pool, (__half *)(pool + N), (double *)(pool + 3 * N));
  collatz<<<N / BLOCK, BLOCK>>>(random, zeros<int>(N), zeros<uint32_t>(N / 32));
  row_sums<<<N / 4 / BLOCK, BLOCK>>>(input, zeros<float>(N / 4));
  cudaMemcpy(product, reals.data(), 4 * N, cudaMemcpyHostToDevice);
  scale<<<N / BLOCK, BLOCK>>>(product, scaled, 3.f, 700);
  cudaError_t status = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorName(status));
  return status != cudaSuccess;
}
