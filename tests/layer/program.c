/* A program of the driver API: `program IMAGE SCENE...`. It is linked against the layer. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)
#define CU(call) EXPECT(!(call))

enum { BLOCKS = 8, THREADS = 32, COUNT = BLOCKS * THREADS, BYTES = 4 * COUNT };

int cublasCreate_v2(void **handle);
int cublasSetStream_v2(void *handle, CUstream stream);
int cublasSscal_v2(void *handle, int count, const float *alpha, CUdeviceptr x, int step);

typedef struct {
    CUcontext context;
    CUmodule module;
    CUdeviceptr in, out, sums;
    CUtexObject texture;
} Gpu;

static const char *image;
static int host[COUNT];

static void launch(const Gpu *gpu, const char *name, int blocks, CUstream stream, uint64_t a, uint64_t b,
                   int c) {
    CUfunction kernel;
    CU(cuModuleGetFunction(&kernel, gpu->module, name));
    CU(cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, (void *[]){&a, &b, &c}, NULL));
}

static Gpu open_gpu(int ordinal) {
    Gpu gpu;
    CUdevice device;
    CU(cuDeviceGet(&device, ordinal));
    CU(cuDevicePrimaryCtxRetain(&gpu.context, device));
    CU(cuCtxSetCurrent(gpu.context));
    CU(cuModuleLoad(&gpu.module, image));
    CU(cuMemAlloc(&gpu.in, BYTES) || cuMemAlloc(&gpu.out, BYTES) || cuMemAlloc(&gpu.sums, 4 * BLOCKS));
    for (int i = 0; i < COUNT; i++) host[i] = i < 100 ? i * 37 + ordinal : 30000 - i * i;
    CU(cuMemcpyHtoD(gpu.in, host, BYTES));
    return gpu;
}

static void kernels(Gpu *gpu) {
    launch(gpu, "architecture", 1, 0, gpu->out, 0, 0);
    launch(gpu, "quantise", BLOCKS, 0, gpu->out, gpu->in, 4);
    launch(gpu, "row_sums", 4, 0, gpu->sums, gpu->in, COUNT / 4);
}

static void library(Gpu *gpu) {
    void *handle;
    CU(cublasCreate_v2(&handle) || cublasSscal_v2(handle, 4, &(float){2}, gpu->sums, 1));
}

static void make_texture(Gpu *gpu, int value) {
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY};
    CUarray *array = &resource.res.array.hArray;
    CU(cuArrayCreate(array, &(CUDA_ARRAY_DESCRIPTOR){THREADS, 1, CU_AD_FORMAT_SIGNED_INT32, 1}));
    for (int i = 0; i < THREADS; i++) host[i] = value + i;
    CU(cuMemcpyHtoA(*array, 0, host, 4 * THREADS));
    CUDA_TEXTURE_DESC sampling = {{CU_TR_ADDRESS_MODE_CLAMP, CU_TR_ADDRESS_MODE_CLAMP}, .flags = 1};
    CU(cuTexObjectCreate(&gpu->texture, &resource, &sampling, NULL));
}

static void fetch(Gpu *gpu, int value) {
    CU(cuCtxSetCurrent(gpu->context));
    launch(gpu, "fetch", 1, 0, gpu->texture, gpu->out, 0);
    CU(cuMemcpyDtoH(host, gpu->out, BYTES));
    EXPECT(host[5] == value + 5);
}

static CUstream begin_capture(void) {
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

/* Gives the first of the sums. */
static float run_capture(Gpu *gpu, CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    float sum;
    CU(cuStreamEndCapture(stream, &graph));
    CU(cuGraphInstantiate(&executable, graph, 0) || cuGraphDestroy(graph));
    CU(cuGraphLaunch(executable, stream) || cuStreamSynchronize(stream));
    CU(cuMemcpyDtoH(&sum, gpu->sums, 4));
    return sum;
}

/* Each node needs the one before it. */
static void graph(Gpu *gpu) {
    CUstream stream = begin_capture();
    CU(cuMemsetD32Async(gpu->out, 8, COUNT, stream));
    CU(cuMemcpyDtoDAsync(gpu->in, gpu->out, BYTES, stream));
    launch(gpu, "row_sums", 4, stream, gpu->sums, gpu->in, COUNT / 4);
    EXPECT(run_capture(gpu, stream) == 8 * 0.25 * COUNT / 4);
}

static void library_graph(Gpu *gpu) {
    void *handle;
    CUstream stream = begin_capture();
    CU(cuMemsetD32Async(gpu->sums, 8, 4, stream));
    CU(cublasCreate_v2(&handle) || cublasSetStream_v2(handle, stream));
    CU(cublasSscal_v2(handle, 4, &(float){0}, gpu->sums, 1));
    EXPECT(run_capture(gpu, stream) == 0);
}

/* So much memory that the recorder hashes it on the device. */
static void large(Gpu *gpu) {
    CUdeviceptr memory;
    CU(cuMemAlloc(&memory, 16 << 20));
    launch(gpu, "quantise", BLOCKS, 0, memory + (9 << 20), gpu->in, 1);
    CU(cuMemFree(memory));
}

static void lacking(Gpu *gpu) {
    CUresult (*allocate)(CUdeviceptr *, size_t, unsigned);
    CUdeviceptr memory;
    CU(cuGetProcAddress("cuMemAllocManaged", (void **)&allocate, 12000, 0, NULL));
    EXPECT(allocate(&memory, 1234, CU_MEM_ATTACH_GLOBAL) == CUDA_ERROR_NOT_SUPPORTED);
    EXPECT(cuMemAllocAsync(&memory, 64, 0) == CUDA_ERROR_NOT_SUPPORTED);
    CUresult (*volatile release)(CUdeviceptr, CUstream) = cuMemFreeAsync;
    EXPECT(release(0, 0) == CUDA_ERROR_NOT_SUPPORTED);
}

/* A second GPU reaches the first one's memory, and has a texture with the same handle. */
static void two_gpus(Gpu *first) {
    make_texture(first, 700);
    launch(first, "quantise", BLOCKS, 0, first->out, first->in, 4);
    Gpu second = open_gpu(1);
    make_texture(&second, 900);
    EXPECT(first->texture == second.texture);
    CU(cuMemcpyDtoD(second.in, first->out, BYTES));
    launch(&second, "row_sums", 4, 0, second.sums, second.in, COUNT / 4);
    launch(&second, "quantise", BLOCKS, 0, first->in, first->out, 1);
    fetch(first, 700), fetch(&second, 900);
    CU(cuDevicePrimaryCtxRelease(1));
    fetch(first, 700);
}

#define SCENE(name) \
    if (!strcmp(*scene, #name)) name(&gpu)

int main(int count, char **arguments) {
    image = arguments[1];
    CU(cuInit(0));
    Gpu gpu = open_gpu(0);
    for (char **scene = arguments + 2; *scene; scene++) {
        SCENE(kernels); SCENE(library); SCENE(graph); SCENE(library_graph);
        SCENE(large); SCENE(lacking); SCENE(two_gpus);
    }
    return cuCtxSynchronize();
}
