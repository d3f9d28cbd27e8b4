// A cuBLAS product between two kernels, captured as a graph that is launched twice.
// verdicts: identical=6
// verdicts_on_cuda: identical=8
#include <dlfcn.h>

#include "common.h"

const int N = 32;

__global__ void fill(float *matrix) { matrix[THREAD] = THREAD % 7; }
__global__ void to_integers(unsigned *to, const float *from) { to[THREAD] = from[THREAD]; }

int main() {
    void *cublas = dlopen("libcublas.so.13", RTLD_NOW), *handle;
    EXPECT(cublas);
    auto create = (int (*)(void **))dlsym(cublas, "cublasCreate_v2");
    auto set_stream = (int (*)(void *, cudaStream_t))dlsym(cublas, "cublasSetStream_v2");
    auto multiply = (int (*)(void *, int, int, int, int, int, const float *, const float *, int,
                             const float *, int, const float *, float *, int))dlsym(cublas, "cublasSgemm_v2");
    float *a = device_array<float>(N * N), *product = device_array<float>(N * N), one = 1;
    unsigned *whole = device_array<unsigned>(N * N);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaMemset(product, 0, 4 * N * N));
    CHECK(cudaStreamCreate(&stream));
    CHECK(create(&handle));
    CHECK(set_stream(handle, stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    fill<<<N, N, 0, stream>>>(a);
    CHECK(multiply(handle, 0, 0, N, N, N, &one, a, N, a, N, &one, product, N));
    to_integers<<<N, N, 0, stream>>>(whole, product);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(executable, stream));
    verify("product", whole, N * N, [](unsigned i) {
        unsigned sum = 0;
        for (unsigned k = 0; k < N; k++) sum += 2 * ((k * N + i % N) % 7) * ((i / N * N + k) % 7);
        return sum;
    });
}
