// Gradient descent on a linear model, with cuBLAS. At the step that its argument names, one error is a NaN.
#include <dlfcn.h>
#include <stdlib.h>

const int N = 64;

__global__ void initialise(float *inputs) { inputs[blockIdx.x * N + threadIdx.x] = (blockIdx.x * threadIdx.x % 7) / 64.f; }

__global__ void log_error(float *error, const float *output, int spoiled, int step) {
    error[threadIdx.x] = logf(step == spoiled && threadIdx.x == 5 ? -1 - output[5] : 0.5f + output[threadIdx.x]);
}

__global__ void descend(float *weights, const float *error) { weights[threadIdx.x] -= error[threadIdx.x] / 1024; }

int main(int, char **argv) {
    void *cublas = dlopen("libcublas.so.13", RTLD_NOW), *handle;
    auto create = (int (*)(void **))dlsym(cublas, "cublasCreate_v2");
    auto multiply = (int (*)(void *, int, int, int, int, int, const float *, const float *, int, const float *, int,
                             const float *, float *, int))dlsym(cublas, "cublasSgemm_v2");
    float *inputs, one = 1, zero = 0;
    cudaMalloc(&inputs, (N + 3) * N * sizeof(float));
    float *weights = inputs + N * N, *output = weights + N, *error = output + N;
    cudaMemset(weights, 0, N * sizeof(float));
    create(&handle);
    initialise<<<N, N>>>(inputs);
    for (int step = 1, spoiled = atoi(argv[1]); step <= spoiled + 10; step++) {
        multiply(handle, 0, 0, N, 1, N, &one, inputs, N, weights, N, &zero, output, N);
        log_error<<<1, N>>>(error, output, spoiled, step);
        descend<<<1, N>>>(weights, error);
    }
    return cudaDeviceSynchronize();
}
