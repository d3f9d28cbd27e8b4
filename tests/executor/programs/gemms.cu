// GEMMs that are made again and again, with something changed in between that the next one must notice.
// a and b hold ones, so each product adds alpha * SIDE to every element of c.
#include <stdio.h>
#include <stdlib.h>

#include <initializer_list>

#define REPEAT for (int n = 0; n < 10; n++)

enum { SIDE = 8, COUNT = SIDE * SIDE };
enum { OP_N = 0, OP_T = 1, HOST = 0, DEVICE = 1, COMPUTE_32F = 68, EPILOGUE = 7, BIAS_POINTER = 8, BIAS = 4 };

// The compiler's wheels come without cuBLAS's headers.
extern "C" {
int cublasCreate_v2(void **);
int cublasSetStream_v2(void *, cudaStream_t);
int cublasSetPointerMode_v2(void *, int);
int cublasGetPointerMode_v2(void *, int *);
int cublasSgemm_v2(void *, int, int, int, int, int, float *, float *, int, float *, int, float *, float *, int);
int cublasLtMatmulDescCreate(void **, int, int);
int cublasLtMatmulDescSetAttribute(void *, int, void *, size_t);
int cublasLtMatrixLayoutCreate(void **, int, size_t, size_t, long long);
int cublasLtMatmul(void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,
                   void *, void *, size_t, cudaStream_t);
}

static void check(int status) {
    if (status) printf("status %d\n", status), exit(1);
}

static float *filled(float value) {
    float values[COUNT], *memory;
    for (float &each : values) each = value;
    check(cudaMalloc(&memory, sizeof values));
    check(cudaMemcpy(memory, values, sizeof values, cudaMemcpyHostToDevice));
    return memory;
}

static void show(const char *what, float *c) {
    float last;
    check(cudaDeviceSynchronize());
    check(cudaMemcpy(&last, c + COUNT - 1, sizeof last, cudaMemcpyDeviceToHost));
    printf("%s %g\n", what, last);
    check(cudaMemset(c, 0, COUNT * sizeof last));
    check(cudaDeviceSynchronize());
}

int main() {
    static float alpha = 1, one = 1;
    float *a = filled(1), *c = filled(0), *two = filled(2), *three = filled(3);
    void *blas;
    check(cublasCreate_v2(&blas));
    auto gemm = [&](float *alpha, float *beta) {
        return cublasSgemm_v2(blas, OP_N, OP_T, SIDE, SIDE, SIDE, alpha, a, SIDE, a, SIDE, beta, c, SIDE);
    };
    REPEAT check(gemm(&alpha, &one));
    alpha = 2;
    REPEAT check(gemm(&alpha, &one));
    show("alpha", c);

    REPEAT {
        int mode;
        check(cublasSetPointerMode_v2(blas, DEVICE));
        check(gemm(three, a));
        check(cublasGetPointerMode_v2(blas, &mode));
        check(mode != DEVICE);
        check(cublasSetPointerMode_v2(blas, HOST));
        check(cublasSetPointerMode_v2(blas, HOST));
        check(gemm(&alpha, &one));
        check(cublasGetPointerMode_v2(blas, &mode));
        check(mode != HOST);
    }
    show("pointer mode", c);

    cudaStream_t stream, other;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamCreate(&stream));
    check(cudaStreamCreate(&other));
    check(cublasSetStream_v2(blas, stream));
    REPEAT check(gemm(&alpha, &one));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    REPEAT check(gemm(&alpha, &one));
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    show("stream", c);
    alpha = 5;
    REPEAT check(cudaGraphLaunch(executable, other));
    show("graph", c);

    void *product, *layout;
    int epilogue = BIAS;
    check(cublasLtMatmulDescCreate(&product, COMPUTE_32F, CUDA_R_32F));
    check(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, SIDE, SIDE, SIDE));
    check(cublasLtMatmulDescSetAttribute(product, EPILOGUE, &epilogue, sizeof epilogue));
    for (float *bias : {two, three, two}) REPEAT {
        check(cublasLtMatmulDescSetAttribute(product, BIAS_POINTER, &bias, sizeof bias));
        check(cublasLtMatmul(blas, product, &one, a, layout, a, layout, &one, c, layout, c, layout,
                             nullptr, nullptr, 0, stream));
    }
    show("bias", c);
}
