/* A stand-in for hipBLAS over host memory, with the prototype and the numbers that AMD publishes.
 * It does single precision and declines the rest. With ROCM6, the plain name has the older prototype.
 * $FAULT has it abort as rocBLAS does on a GPU that it has no kernels for, or compute nothing. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OP_N = 111, OP_T = 112, OP_C = 113, GEMM_DEFAULT = 160, COMPUTE_32F = 2, R_32F = 0 };
enum { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 3, NOT_SUPPORTED = 7, INVALID_ENUM = 10 };

enum { DEVICE = 1 };

static int current;

typedef struct { void *stream; int pointer_mode; } Handle;

/* Where it is linked to the stand-in for HIP, a product follows the earlier work of its stream. */
int hipStreamSynchronize(void *stream) __attribute__((weak));

static int has_fault(const char *name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

static void abort_at(const char *place) {
    if (has_fault(place)) fputs("rocBLAS error: Cannot read TensileLibrary.dat\n", stderr), abort();
}

int hipSetDevice(int device) { return current = device, SUCCESS; }
int hipMalloc(void **memory, size_t size) { return !(*memory = malloc(size)); }
int hipMemcpy(void *to, const void *from, size_t size, int kind) { return !memcpy(to, from, size); }

int hipblasCreate(void **handle) {
    abort_at("create");
    *handle = calloc(1, sizeof(Handle));
    return current == DEVICE ? SUCCESS : NOT_INITIALIZED;
}

int hipDeviceSynchronize(void) { return SUCCESS; }

int hipblasSetStream(Handle *handle, void *stream) { return handle->stream = stream, SUCCESS; }
int hipblasSetPointerMode(Handle *handle, unsigned mode) { return handle->pointer_mode = mode, mode > 1 ? INVALID_ENUM : SUCCESS; }

#ifdef ROCM6
int hipblasGemmEx(void) { abort(); }
int hipblasGemmBatchedEx(void) { abort(); }
#define hipblasGemmEx hipblasGemmEx_v2
#define hipblasGemmBatchedEx hipblasGemmBatchedEx_v2
int hipblasGemmStridedBatchedEx(void) { abort(); }
#define hipblasGemmStridedBatchedEx hipblasGemmStridedBatchedEx_v2
#endif

int hipblasGemmStridedBatchedEx(Handle *handle, int transA, int transB, int m, int n, int k, const float *alpha,
                                const float *A, int aType, int lda, int64_t strideA, const float *B, int bType,
                                int ldb, int64_t strideB, const float *beta, float *C, int cType, int ldc,
                                int64_t strideC, int batchCount, int computeType, int algo) {
    if (!handle) return NOT_INITIALIZED;
    if (lda < (transA == OP_N ? m : k) || ldb < (transB == OP_N ? k : n) || ldc < m) return INVALID_VALUE;
    if (handle->stream) hipStreamSynchronize(handle->stream);
    if (transA < OP_N || transA > OP_C || transB < OP_N || transB > OP_C || algo != GEMM_DEFAULT)
        return INVALID_ENUM;
    if (aType != R_32F) abort_at("other types");
    if (has_fault("wrong")) return SUCCESS;
    if (aType != R_32F || bType != R_32F || cType != R_32F || computeType != COMPUTE_32F) return NOT_SUPPORTED;
    for (; batchCount--; A += strideA, B += strideB, C += strideC)
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) {
                float sum = 0, *c = &C[i + j * ldc];
                for (int p = 0; p < k && *alpha; p++)
                    sum += A[transA == OP_N ? i + p * lda : p + i * lda] * B[transB == OP_N ? p + j * ldb : j + p * ldb];
                *c = *alpha * sum + (*beta ? *beta * *c : 0);
            }
    return SUCCESS;
}

int hipblasGemmEx(Handle *handle, int transA, int transB, int m, int n, int k, const float *alpha, const float *A,
                  int aType, int lda, const float *B, int bType, int ldb, const float *beta, float *C, int cType,
                  int ldc, int computeType, int algo) {
    return hipblasGemmStridedBatchedEx(handle, transA, transB, m, n, k, alpha, A, aType, lda, 0, B, bType, ldb, 0, beta,
                                       C, cType, ldc, 0, 1, computeType, algo);
}

int hipblasGemmBatchedEx(Handle *handle, int transA, int transB, int m, int n, int k, const float *alpha,
                         const float **A, int aType, int lda, const float **B, int bType, int ldb, const float *beta,
                         float **C, int cType, int ldc, int batchCount, int computeType, int algo) {
    int status = hipStreamSynchronize(handle->stream);
    for (int i = 0; i < batchCount && !status; i++)
        status = hipblasGemmEx(handle, transA, transB, m, n, k, alpha, A[i], aType, lda, B[i], bType, ldb, beta, C[i],
                               cType, ldc, computeType, algo);
    return status;
}
