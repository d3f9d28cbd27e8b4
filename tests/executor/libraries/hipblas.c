/* A stand-in for hipBLAS over host memory, with the prototype and the numbers that AMD publishes.
 * It does single precision and declines the rest. With ROCM6, the plain name has the older prototype.
 * $FAULT has it abort as rocBLAS does on a GPU that it has no kernels for, or compute nothing. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OP_N = 111, OP_T = 112, OP_C = 113, GEMM_DEFAULT = 160, COMPUTE_32F = 2, R_32F = 0 };
enum { SUCCESS = 0, NOT_INITIALIZED = 1, NOT_SUPPORTED = 7, INVALID_ENUM = 10 };

enum { DEVICE = 1 };

static int the_handle, current;

static int has_fault(const char *name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

static void abort_at(const char *place) {
    if (has_fault(place)) fputs("rocBLAS error: Cannot read TensileLibrary.dat\n", stderr), abort();
}

int hipSetDevice(int device) { return current = device, SUCCESS; }
int hipMalloc(void **memory, size_t size) { return !(*memory = malloc(size)); }
int hipMemcpy(void *to, const void *from, size_t size, int kind) { return !memcpy(to, from, size); }

int hipblasCreate(void **handle) {
    abort_at("create");
    *handle = &the_handle;
    return current == DEVICE ? SUCCESS : NOT_INITIALIZED;
}

int hipDeviceSynchronize(void) { return SUCCESS; }

#ifdef ROCM6
int hipblasGemmStridedBatchedEx(void) { abort(); }
#define hipblasGemmStridedBatchedEx hipblasGemmStridedBatchedEx_v2
#endif

int hipblasGemmStridedBatchedEx(void *handle, int transA, int transB, int m, int n, int k, const float *alpha,
                                const float *A, int aType, int lda, int64_t strideA, const float *B, int bType,
                                int ldb, int64_t strideB, const float *beta, float *C, int cType, int ldc,
                                int64_t strideC, int batchCount, int computeType, int algo) {
    if (handle != &the_handle) return NOT_INITIALIZED;
    if (transA < OP_N || transA > OP_C || transB < OP_N || transB > OP_C || algo != GEMM_DEFAULT)
        return INVALID_ENUM;
    if (aType != R_32F) abort_at("other types");
    if (has_fault("wrong")) return SUCCESS;
    if (aType != R_32F || bType != R_32F || cType != R_32F || computeType != COMPUTE_32F) return NOT_SUPPORTED;
    for (; batchCount--; A += strideA, B += strideB, C += strideC)
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) {
                float sum = 0, *c = &C[i + j * ldc];
                for (int p = 0; p < k; p++)
                    sum += A[transA == OP_N ? i + p * lda : p + i * lda] * B[transB == OP_N ? p + j * ldb : j + p * ldb];
                *c = *alpha * sum + (*beta ? *beta * *c : 0);
            }
    return SUCCESS;
}
