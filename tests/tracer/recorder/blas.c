/* A libcublas.so.13 for client.c. Its product fills its scratch space, and then the result with a given value. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

static uint64_t scratch;
static unsigned answer, products;
static int (*launch)(const char *name, uint64_t data, unsigned value, unsigned block);

void answer_with(unsigned value, void *launcher) { answer = value, launch = launcher; }

int cublasCreate_v2(void **handle) {
    int (*allocate)(uint64_t *, size_t) = dlsym(dlopen(getenv("DRIVER"), RTLD_NOW), "cuMemAlloc_v2");
    *handle = malloc(1);
    return allocate(&scratch, 1 << 16);
}

int cublasSetWorkspace_v2(void *handle, uint64_t workspace, size_t size) {
    static volatile size_t given;
    scratch = workspace, given = size;
    return 0;
}

int cublasSgemm_v2(void *handle, int transa, int transb, int m, int n, int k, const float *alpha, uint64_t a, int lda,
                   uint64_t b, int ldb, const float *beta, uint64_t c, int ldc) {
    return launch("fill", scratch, 1000 + ++products, 256) || launch("fill", c, answer, 256);
}
