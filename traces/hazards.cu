// Kernels whose results say more about the program than about the GPU: thread order, and memory misuse.

#include <cstdint>
#include <cstdio>
#include <vector>

const int N = 4096, BLOCK = 128;

extern "C" __global__ void atomic_sum(const float *in, float *sum) {
  atomicAdd(sum, in[blockIdx.x * BLOCK + threadIdx.x]);
}

// The same values every time, in whatever order the threads arrive.
extern "C" __global__ void compact(const float *in, int *count, int *kept) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  if (in[i] > 0.5f) kept[atomicAdd(count, 1)] = i * 3;
}

// Adds to a buffer that nothing has written.
extern "C" __global__ void accumulate(const float *in, float *total) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  total[i] += in[i];
}

// Stores what a fresh buffer most likely holds already, so that no change shows that it was written.
extern "C" __global__ void clear(float *out) { out[blockIdx.x * BLOCK + threadIdx.x] = 0; }

extern "C" __global__ void add_one(float *values) { values[blockIdx.x * BLOCK + threadIdx.x] += 1; }

// The last thread reads one element past the end, which a GPU lets pass.
extern "C" __global__ void smooth(const float *in, float *out, int n) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i < n) out[i] = 0.5f * (in[i] + in[i + 1]);
}

template <typename T> T *fresh(size_t count) {
  T *memory;
  cudaMalloc(&memory, count * sizeof(T));
  return memory;
}

int main() {
  std::vector<float> reals(N);
  uint32_t state = 99;
  for (float &real : reals) real = (state = state * 1664525u + 1013904223u) / 4294967296.f;
  float *input = fresh<float>(N), *sum = fresh<float>(1), *cleared = fresh<float>(N), *odd = fresh<float>(1000);
  int *count = fresh<int>(1), *kept = fresh<int>(N);
  cudaMemcpy(input, reals.data(), 4 * N, cudaMemcpyHostToDevice);
  cudaMemcpy(odd, reals.data(), 4 * 1000, cudaMemcpyHostToDevice);
  cudaMemset(sum, 0, 4);
  cudaMemset(count, 0, 4);

  atomic_sum<<<N / BLOCK, BLOCK>>>(input, sum);
  compact<<<N / BLOCK, BLOCK>>>(input, count, kept);
  accumulate<<<N / BLOCK, BLOCK>>>(input, fresh<float>(N));
  clear<<<N / BLOCK, BLOCK>>>(cleared);
  add_one<<<N / BLOCK, BLOCK>>>(cleared);
  smooth<<<8, BLOCK>>>(odd, fresh<float>(1000), 1000);
  cudaError_t status = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorName(status));
  return status != cudaSuccess;
}
