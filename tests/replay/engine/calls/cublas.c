/* The libcublas beside driver.c. */

#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 1, NOT_SUPPORTED = 15 };

static int the_handle;

static int fault(const char *name) { return getenv("FAULT") && strstr(getenv("FAULT"), name); }
static int own(void *handle) { return handle == &the_handle ? SUCCESS : NOT_INITIALIZED; }

static void multiply(int transa, int transb, int m, int n, int k, float alpha, const float *A, int lda,
                     const float *B, int ldb, float beta, float *C, int ldc) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            float sum = 0, *c = &C[i + j * ldc];
            for (int p = 0; p < k; p++)
                sum += A[transa ? p + i * lda : i + p * lda] * B[transb ? j + p * ldb : p + j * ldb];
            *c = alpha * sum + (beta ? beta * *c : 0);
        }
}

int cublasCreate_v2(void **handle) {
    *handle = &the_handle;
    return SUCCESS;
}

int cublasDestroy_v2(void *handle) { return own(handle); }
int cublasSetStream_v2(void *handle, void *stream) { return own(handle); }

int cublasSgemm_v2(void *handle, int transa, int transb, int m, int n, int k, const float *alpha, const float *A,
                   int lda, const float *B, int ldb, const float *beta, float *C, int ldc) {
    multiply(transa && !fault("transpose"), transb, m, n, k, *alpha, A, lda, B, ldb, *beta, C, ldc);
    return own(handle);
}

int cublasSgemmBatched(void *handle, int transa, int transb, int m, int n, int k, const float *alpha, float **A,
                       int lda, float **B, int ldb, const float *beta, float **C, int ldc, int count) {
    if (fault("refusal")) return NOT_SUPPORTED;
    for (int i = 0; i < count; i++) multiply(transa, transb, m, n, k, *alpha, A[i], lda, B[i], ldb, *beta, C[i], ldc);
    return own(handle);
}

int cublasSdot_v2(void *handle, int n, const float *x, int incx, const float *y, int incy, float *result) {
    *result = 0;
    for (int i = !!fault("dot") * 2; i < n; i++) *result += x[i * incx] * y[i * incy];
    return own(handle);
}
