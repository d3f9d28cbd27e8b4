// The program behind program.db, which `record --backend cpu` made.
// Its numbers are small integers, so that any correct driver and library give the same bits.
//
//     nvcc -arch=sm_90 program.cu -lcuda -lcublas -o program

#include <cublas_v2.h>
#include <cuda.h>

#include <cstdio>

constexpr int N = 4, SIZE = N * N;

extern "C" __global__ void ramp(float *out, float step) { out[threadIdx.x] = step * threadIdx.x; }

int main() {
    float *a, *b, *c, **table, one = 1, zero = 0, dot, milliseconds;
    for (float **matrix : {&a, &b, &c}) cudaMalloc(matrix, 2 * SIZE * sizeof(float));
    float *pointers[] = {a, a + SIZE, b + SIZE, b, c, c + SIZE};
    cudaMalloc(&table, sizeof pointers);
    cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);

    CUstream stream;
    CUevent start, end;
    unsigned flags;
    size_t available, total;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuStreamGetFlags(stream, &flags);
    cuMemGetInfo(&available, &total);
    cuEventCreate(&start, 0);
    cuEventCreate(&end, 0);
    cuEventRecord(start, stream);
    ramp<<<1, 2 * SIZE, 0, stream>>>(a, 1);
    ramp<<<1, 2 * SIZE, 0, stream>>>(b, -2);
    cuEventRecord(end, stream);
    cuEventSynchronize(end);
    cuEventElapsedTime(&milliseconds, start, end);

    cublasHandle_t blas;
    cublasCreate(&blas);
    cublasSetStream(blas, stream);
    cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, N, N, N, &one, a, N, b, N, &zero, c, N);
    cublasSgemmBatched(blas, CUBLAS_OP_N, CUBLAS_OP_T, N, N, N, &one, table, N, table + 2, N, &zero, table + 4, N, 2);
    cublasSdot(blas, SIZE, a, 1, c, 2, &dot);
    cublasDestroy(blas);
    cuStreamDestroy(stream);
    std::printf("%u %g\n", flags, dot);
}
