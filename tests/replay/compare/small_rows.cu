// A product and a kernel whose outputs have a row of small values, a sum that goes to the host, and a kernel
// that has nothing to do with them. Usage: small_rows FACTOR FACTOR_OF_THE_SMALL_ROW
#include <dlfcn.h>

#include <cstdlib>

const int N = 64, SMALL_ROW = 5;

extern "C" __global__ void fill(float factor, float small_factor, float *a, float *b) {
  int row = threadIdx.x, i = blockIdx.x * N + row;
  b[i] = 1.0f / (3 + i % 11);
  a[i] = (1 + i % 7) * factor * (row == SMALL_ROW ? 1e-8f * small_factor : 0.1f);
}

extern "C" __global__ void apart(float *out) { out[threadIdx.x] = threadIdx.x * 0.3f; }

float *zeros() {
  float *made;
  cudaMalloc(&made, 4 * N * N);
  cudaMemset(made, 0, 4 * N * N);
  return made;
}

int main(int, char **arguments) {
  void *cublas = dlopen("libcublas.so.13", RTLD_NOW), *handle;
  auto create = (int (*)(void **))dlsym(cublas, "cublasCreate_v2");
  auto multiply = (int (*)(void *, int, int, int, int, int, const float *, const float *, int, const float *, int,
                           const float *, float *, int))dlsym(cublas, "cublasSgemm_v2");
  auto sum = (int (*)(void *, int, const float *, int, float *))dlsym(cublas, "cublasSasum_v2");
  float *a = zeros(), *b = zeros(), *c = zeros(), one = 1, zero = 0, total;
  fill<<<N, N>>>(atof(arguments[1]), atof(arguments[2]), a, b);
  if (create(&handle) || multiply(handle, 0, 0, N, N, N, &one, a, N, b, N, &zero, c, N)) return 1;
  if (sum(handle, N, c + SMALL_ROW, N, &total)) return 1;
  apart<<<1, N>>>(zeros());
  return cudaDeviceSynchronize();
}
