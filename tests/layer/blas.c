/* The layer's cuBLAS. Like ZLUDA's, it makes no call of the driver API that the recorder could see. */
#include <stddef.h>

void *inner(const char *name);

int cublasCreate_v2(void **handle) { return *handle = handle, 0; }

static void *stream;

int cublasSetStream_v2(void *handle, void *given) { return stream = given, 0; }

int cublasSscal_v2(void *handle, int count, const float *alpha, void *x, int step) {
    int (*fill)(void *, unsigned, size_t, void *) = inner("cuMemsetD32Async");
    if (!*alpha) return fill(x, 0, count, stream);
    int (*download)(void *, void *, size_t) = inner("cuMemcpyDtoH_v2");
    int (*upload)(void *, void *, size_t) = inner("cuMemcpyHtoD_v2");
    float values[count];
    if (download(values, x, sizeof values)) return 1;
    for (int i = 0; i < count; i++) values[i] *= *alpha;
    return upload(x, values, sizeof values);
}
