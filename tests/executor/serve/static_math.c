// With LIBRARY, stand-ins for a static cuBLAS, which all fail; without, a program that uses them.
#include <stdio.h>

#ifdef LIBRARY
int cublasCreate_v2() { return 1; }
int cublasSdot_v2() { return 1; }
#else
int cublasCreate_v2(void **handle), cudaMallocManaged(float **pointer, size_t size, unsigned flags);
int cublasSdot_v2(void *handle, int n, const float *x, int incx, const float *y, int incy, float *result);

// The program's own, whatever its name.
int cublasCheck(int status) { return 100 + status; }

int main(void) {
    void *handle;
    float *x, dot = 0;
    cudaMallocManaged(&x, 2 * sizeof *x, 1);
    x[0] = 3, x[1] = 4;
    int status = cublasCheck(cublasCreate_v2(&handle) | cublasSdot_v2(handle, 2, x, 1, x, 1, &dot));
    printf("%d %g\n", status, dot);
    return fflush(stdout);
}
#endif
