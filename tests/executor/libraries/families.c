/* One small problem with a known answer for each family of library. It declares the little that it uses. */
#include <assert.h>
#include <complex.h>
#include <stdio.h>

typedef void *Handle;
typedef struct { char bytes[128]; } UniqueId;

int cudaMalloc(void *, size_t), cudaMemcpy(void *, const void *, size_t, int);
int cusolverDnCreate(Handle *), cusolverDnSsyevd(Handle, int, int, int, float *, int, float *, float *, int, int *);
int cusolverDnSgetrf(Handle, int, int, float *, int, float *, int *, int *);
int cusolverDnSgetrs(Handle, int, int, int, float *, int, int *, float *, int, int *);
int cusparseCreate(Handle *), cusparseSpGEMM_createDescr(Handle *), cusparseSpMatGetSize(Handle, long *, long *, long *);
int cusparseCreateCsr(Handle *, long, long, long, void *, void *, void *, int, int, int, int);
int cusparseCsrSetPointers(Handle, void *, void *, void *);
int cusparseSpGEMM_compute(Handle, int, int, float *, Handle, Handle, float *, Handle, int, int, Handle, size_t *, void *);
int cusparseSpGEMM_workEstimation(Handle, int, int, float *, Handle, Handle, float *, Handle, int, int, Handle, size_t *,
                                  void *);
int cusparseSpGEMM_copy(Handle, int, int, float *, Handle, Handle, float *, Handle, int, int, Handle);
int cufftCreate(int *), cufftXtExec(int, void *, void *, int);
int cufftXtMakePlanMany(int, int, long *, long *, long, long, int, long *, long, long, int, long, size_t *, int);
int curandCreateGenerator(Handle *, int), curandGenerateUniform(Handle, float *, size_t);
int cublasAlloc(int, int, void *), cublasFree(void *), cublasGetError(void), cublasInit(void);
void cublasSscal(int, float, float *, int);
float cublasSdot(int, float *, int, float *, int);
double complex cublasZdotu(int, void *, int, void *, int);
int ncclGetUniqueId(UniqueId *), ncclCommInitRank(Handle *, int, UniqueId, int);
int ncclAllReduce(void *, void *, size_t, int, int, Handle, Handle);

enum { ROOM = 1 << 20 };

#define OK(call) assert(!(call))
#define ON_DEVICE(type, ...) upload((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static void *upload(const void *data, size_t size) {
    void *memory;
    OK(cudaMalloc(&memory, ROOM));
    OK(cudaMemcpy(memory, data, size, 1));
    return memory;
}

static void show(const char *name, const void *memory, int count) {
    float values[4];
    OK(cudaMemcpy(values, memory, count * sizeof(float), 2));
    printf("%s", name);
    for (int i = 0; i < count; i++) printf(" %.4g", values[i]);
    puts("");
}

static void dense(void *work) {
    Handle solver;
    float *a = ON_DEVICE(float, 2, 1, 1, 2), *w = ON_DEVICE(float, 0, 0);
    float *m = ON_DEVICE(float, 1, 4, 2, 2), *b = ON_DEVICE(float, 7, 10);
    int *info = ON_DEVICE(int, 7), *pivots = ON_DEVICE(int, 0, 0);
    OK(cusolverDnCreate(&solver));
    OK(cusolverDnSsyevd(solver, 1, 0, 2, a, 2, w, work, ROOM / 4, info));
    show("eigenvalues", w, 2);
    OK(cusolverDnSgetrf(solver, 2, 2, m, 2, work, pivots, info));
    OK(cusolverDnSgetrs(solver, 0, 2, 1, m, 2, pivots, b, 2, info));
    show("solution", b, 2);
}

static void sparse(char *work) {
    Handle library, a, c, plan;
    float one = 1, zero = 0, *values = ON_DEVICE(float, 0);
    int *offsets = ON_DEVICE(int, 0);
    long rows, columns, count;
    size_t size;
    OK(cusparseCreate(&library) || cusparseSpGEMM_createDescr(&plan));
    OK(cusparseCreateCsr(&a, 2, 2, 3, ON_DEVICE(int, 0, 2, 3), ON_DEVICE(int, 0, 1, 1), ON_DEVICE(float, 1, 2, 3), 2, 2, 0, 0));
    OK(cusparseCreateCsr(&c, 2, 2, 0, offsets, 0, 0, 2, 2, 0, 0));
    for (int given = 0; given < 2; given++)
        OK(cusparseSpGEMM_workEstimation(library, 0, 0, &one, a, a, &zero, c, 0, 0, plan, &size, given ? work : 0));
    for (int given = 0; given < 2; given++)
        OK(cusparseSpGEMM_compute(library, 0, 0, &one, a, a, &zero, c, 0, 0, plan, &size, given ? work + ROOM / 2 : 0));
    OK(cusparseSpMatGetSize(c, &rows, &columns, &count));
    OK(cusparseCsrSetPointers(c, offsets, ON_DEVICE(int, 0), values));
    OK(cusparseSpGEMM_copy(library, 0, 0, &one, a, a, &zero, c, 0, 0, plan));
    show("square", values, count);
}

static void half_transform(void) {
    int plan;
    long length = 2;
    size_t size;
    unsigned *signal = ON_DEVICE(unsigned, 0x4200, 0x3c00), spectrum[2]; /* 3 and 1 */
    OK(cufftCreate(&plan) || cufftXtMakePlanMany(plan, 1, &length, 0, 1, 1, 6, 0, 1, 1, 6, 1, &size, 6));
    OK(cufftXtExec(plan, signal, signal, -1) || cudaMemcpy(spectrum, signal, sizeof spectrum, 2));
    printf("spectrum %x %x\n", spectrum[0], spectrum[1]);
}

static void legacy(void) {
    float *x;
    void *z = ON_DEVICE(double, 1, 2);
    OK(cublasInit() || cublasAlloc(2, 4, &x) || cudaMemcpy(x, (float[]){1, 2}, 8, 1));
    cublasSscal(2, 3, x, 1);
    double complex square = cublasZdotu(1, z, 1, z, 1);
    printf("products %g %g %g\n", cublasSdot(2, x, 1, x, 1), creal(square), cimag(square));
    OK(cublasGetError() || cublasFree(x));
}

int main(void) {
    Handle generator, ranks;
    UniqueId id;
    float *work = ON_DEVICE(float, 0);
    dense(work), sparse((char *)work), half_transform(), legacy();
    OK(curandCreateGenerator(&generator, 121) || curandGenerateUniform(generator, work, 4));
    show("mrg32k3a", work, 1);
    OK(ncclGetUniqueId(&id) || ncclCommInitRank(&ranks, 1, id, 0));
    OK(ncclAllReduce(ON_DEVICE(float, 5, 6), work, 2, 7, 0, ranks, 0));
    show("sum", work, 2);
}
