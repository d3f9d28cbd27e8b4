// A program whose size can be turned up one way at a time. Usage: scaling CALLS LAUNCHES ALLOCATIONS MEBIBYTES
#include <cstdint>
#include <cstdlib>
#include <vector>

extern "C" __global__ void advance(uint32_t *values, size_t count) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = (values[i] + i) * 2654435761u >> 1;
}

int main(int, char **arguments) {
  int calls = atoi(arguments[1]), launches = atoi(arguments[2]), device;
  std::vector<uint32_t *> small(atoi(arguments[3]));
  size_t count = (size_t)atoi(arguments[4]) << 18;
  uint32_t *large;
  for (int n = 0; n < calls; n++) cudaGetDevice(&device);
  for (uint32_t *&buffer : small) cudaMalloc(&buffer, 1024), cudaMemset(buffer, 1, 1024);
  for (int n = 0; n < launches; n++) advance<<<1, 256>>>(small[n % small.size()], 256);
  cudaMalloc(&large, 4 * count);
  cudaMemset(large, 0, 4 * count);
  advance<<<count / 256, 256>>>(large, count);
  return cudaDeviceSynchronize();
}
