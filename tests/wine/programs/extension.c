/* A DLL of the runtime API and cuBLAS, as nvcc would make it. It uses CUDA as it loads, and as the process ends. */
#include "common.h"

#include <cuda_runtime_api.h>

enum { COUNT = 256, FATBIN_WRAPPER = 0x466243B1 };

extern const char FATBIN[];
__asm__(".data\n.balign 16\nFATBIN: .incbin \"kernels.fatbin\"\n.text");

void **__cudaRegisterFatBinary(const void *);
void __cudaRegisterFatBinaryEnd(void **), __cudaUnregisterFatBinary(void **);
void __cudaRegisterFunction(void **, void *, const char *, const char *, int, void *, void *, void *, void *, void *);
int __cudaPushCallConfiguration(dim3, dim3, size_t, void *), __cudaPopCallConfiguration(dim3 *, dim3 *, size_t *, void *);
int cublasCreate_v2(void **);
int cublasSgemm_v2(void *, int, int, int, int, int, const float *, const float *, int, const float *, int,
                   const float *, float *, int);

static const struct {
    int magic, version;
    const void *data, *unused;
} WRAPPER = {FATBIN_WRAPPER, 1, FATBIN};

static void **fatbin, *data;

static void add(void *data, unsigned count, unsigned value) {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
    CHECK(__cudaPopCallConfiguration(&grid, &block, &shared, &stream));
    CHECK(cudaLaunchKernel(add, grid, block, (void *[]){&data, &count, &value}, shared, stream));
}

static void do_nothing(void *unused) {}

BOOL WINAPI start(HINSTANCE module, DWORD reason, void *unused) {
    if (reason == DLL_PROCESS_ATTACH) {
        fatbin = __cudaRegisterFatBinary(&WRAPPER);
        __cudaRegisterFunction(fatbin, add, "add", "add", -1, NULL, NULL, NULL, NULL, NULL);
        __cudaRegisterFatBinaryEnd(fatbin);
        CHECK(cudaMalloc(&data, 8 * COUNT));
    } else if (reason == DLL_PROCESS_DETACH) {
        CHECK(cudaLaunchHostFunc(NULL, do_nothing, NULL)); /* No thread is left to call it. */
        cudaDeviceSynchronize();
        SAY("freed with status %d\n", cudaFree(data));
        __cudaUnregisterFatBinary(fatbin);
    }
    return TRUE;
}

__declspec(dllexport) void compute(void) {
    unsigned last;
    CHECK(cudaMemset(data, 0, 8 * COUNT));
    for (unsigned value = 0; value < 8; value++) { /* The later ones go down the ring. */
        CHECK(__cudaPushCallConfiguration((dim3){2, 1, 1}, (dim3){COUNT, 1, 1}, 0, NULL));
        add(data, 2 * COUNT, value);
        if (value < 2) CHECK(cudaDeviceSynchronize());
    }
    CHECK(cudaMemcpy(&last, (unsigned *)data + 2 * COUNT - 1, sizeof last, cudaMemcpyDeviceToHost));
    SAY("%u\n", last);

    void *handle;
    float *m, one = 1, zero = 0;
    CHECK(cudaMallocManaged((void **)&m, 12 * sizeof *m, cudaMemAttachGlobal));
    for (int i = 0; i < 8; i++) m[i] = i + 1;
    CHECK(cublasCreate_v2(&handle));
    CHECK(cublasSgemm_v2(handle, 0, 0, 2, 2, 2, &one, m, 2, m + 4, 2, &zero, m + 8, 2));
    CHECK(cudaDeviceSynchronize());
    SAY("%g %g %g %g\n", m[8], m[9], m[10], m[11]);
    CHECK(cudaFree(m));

    struct cudaChannelFormatDesc format = cudaCreateChannelDesc(8, 16, 0, 0, cudaChannelFormatKindUnsigned);
    SAY("%d %d %d\n", format.x, format.y, format.f);
}
