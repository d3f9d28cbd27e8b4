// A small launch in a large pool of noise, whose kernel follows a pointer. Usage: pool MEBIBYTES SEED
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Link { uint32_t *target; uint32_t bias; };

extern "C" __global__ void connect(Link *link, uint32_t *target) { *link = {target, 0x5EC2E7}; }

extern "C" __global__ void follow(const Link *link, uint32_t *out) {
  out[threadIdx.x] = (link->target[threadIdx.x] >> 3) + link->bias;
}

int main(int, char **arguments) {
  std::vector<uint64_t> noise((size_t)atoi(arguments[1]) << 17);
  uint64_t state = atoi(arguments[2]);
  for (uint64_t &word : noise) state = state * 6364136223846793005u + 1, word = state ^ state >> 32;
  uint32_t *pool;
  Link *link;
  cudaMalloc(&pool, 8 * noise.size());
  cudaMalloc(&link, sizeof(Link));
  cudaMemcpy(pool, noise.data(), 8 * noise.size(), cudaMemcpyHostToDevice);
  connect<<<1, 1>>>(link, pool + 5000);
  follow<<<1, 256>>>(link, pool + noise.size());
  return cudaDeviceSynchronize();
}
