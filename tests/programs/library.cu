// A cuBLAS product of small whole numbers between two kernels. It declares the little that it uses.
// verdicts: identical=3
// verdicts_on_cuda: identical=4
#include <dlfcn.h>

#include "common.h"

const int N = 32;

__global__ void fill(float *matrix) { matrix[THREAD] = THREAD % 7; }
__global__ void to_integers(float *matrix) { ((unsigned *)matrix)[THREAD] = matrix[THREAD]; }

int main() {
    void *cublas = dlopen("libcublas.so.13", RTLD_NOW), *handle;
    EXPECT(cublas);
    auto create = (int (*)(void **))dlsym(cublas, "cublasCreate_v2");
    auto multiply = (int (*)(void *, int, int, int, int, int, const float *, const float *, int,
                             const float *, int, const float *, float *, int))dlsym(cublas, "cublasSgemm_v2");
    float *a = device_array<float>(N * N), *product = device_array<float>(N * N), two = 2, zero = 0;
    CHECK(create(&handle));
    fill<<<N, N>>>(a);
    CHECK(multiply(handle, 0, 0, N, N, N, &two, a, N, a, N, &zero, product, N));
    to_integers<<<N, N>>>(product);
    verify("product", (unsigned *)product, N * N, [](unsigned i) {
        unsigned sum = 0;
        for (unsigned k = 0; k < N; k++) sum += 2 * ((k * N + i % N) % 7) * ((i / N * N + k) % 7);
        return sum;
    });
}
