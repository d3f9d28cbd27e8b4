// Kernels that reach their input by no pointer into it. The last argument is uploaded if there are three.
#include <cstdint>
#include <cstring>

extern "C" __global__ void from_end(const int *end, int *out) { out[threadIdx.x] = end[-1 - (int)threadIdx.x]; }

extern "C" __global__ void from_afar(const int *base, long distance, int *out) {
  out[threadIdx.x] = base[distance + threadIdx.x] + 1;
}

extern "C" __global__ void encoded(uint64_t hidden, int *out) {
  out[threadIdx.x] = ((const int *)~hidden)[threadIdx.x] * 3;
}

int main(int count, char **arguments) {
  int host[256], *in, *out;
  for (int i = 0; i < 256; i++) host[i] = i * i + 7;
  if (count == 4) strncpy((char *)host, arguments[3], sizeof host - 1);
  cudaMalloc(&in, sizeof host);
  cudaMalloc(&out, sizeof host);
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
  from_end<<<1, 256>>>(in + 256, out);
  from_afar<<<1, 256>>>(in - 100000, 100000, out);
  encoded<<<1, 256>>>(~(uint64_t)in, out);
  return cudaDeviceSynchronize();
}
