// The runtime API, used rightly and wrongly. It ends with a fault, to see the error stick.
#include <thread>

#include "answers.h"

__device__ int counter = 5;
__constant__ int table[4] = {1, 2, 3, 4};
__managed__ int both = 11;
int not_a_symbol;

__global__ void add(int *out, int n) { out[threadIdx.x] = table[threadIdx.x % 4] + counter + n + both; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void greet(int n) { printf("device says %d %s %.2f\n", n, "and", 1.5); }
__global__ void stop() { __trap(); }

// Both give up after a while, so that a runtime which runs them one after the other fails and does not hang.
__global__ void wait_for(volatile int *flag, int *out) {
    for (long i = 0; i < 2000000000 && !*flag; i++) {}
    *out = *flag;
}
__global__ void raise_flag(volatile int *flag) { *flag = 2; }

static int *memory, host[2048];

static void devices() {
    int n;
    unsigned flags;
    size_t limit;
    cudaDeviceProp p;
    ASK(cudaGetDeviceCount(NULL));
    ASK(cudaPeekAtLastError());
    ASK(cudaGetDevice(&n)), SHOW(n);
    std::thread([] { ASK(cudaGetLastError()); }).join();
    ASK(cudaGetLastError());
    ASK(cudaGetLastError());
    ASK(cudaSetDevice(99));
    ASK(cudaGetDeviceProperties(&p, 99));
    ASK(cudaDeviceGetAttribute(&n, (cudaDeviceAttr)9999, 0));
    ASK(cudaGetDeviceFlags(&flags)), SHOW(flags);
    ASK(cudaSetDeviceFlags(1 << 20));
    ASK(cudaSetDeviceFlags(cudaDeviceScheduleYield));
    ASK(cudaSetDevice(0));
    ASK(cudaGetDeviceFlags(&flags)), SHOW(flags);
    ASK(cudaGetDeviceProperties(&p, 0));
    SHOW(p.warpSize), SHOW(p.major), SHOW(p.minor), SHOW(p.maxThreadsPerBlock), SHOW(p.maxGridSize[1]);
    SHOW(p.sharedMemPerBlock), SHOW(p.totalConstMem), SHOW(p.maxTexture2D[1]), SHOW(p.textureAlignment);
    SHOW(p.maxThreadsDim[2]), SHOW(p.regsPerBlock), SHOW(p.unifiedAddressing), SHOW(p.maxSurface3D[2]);
    ASK(cudaDeviceGetLimit(&limit, cudaLimitStackSize)), SHOW(limit);
    ASK(cudaDeviceEnablePeerAccess(0, 0));
    TEXT(cudaGetErrorName(cudaErrorInvalidConfiguration)), TEXT(cudaGetErrorString(cudaErrorIllegalAddress));
    TEXT(cudaGetErrorName((cudaError_t)12345)), TEXT(cudaGetErrorString((cudaError_t)12345));
}

static void allocations() {
    void *p = host;
    size_t pitch;
    cudaPointerAttributes a;
    ASK(cudaMalloc(&p, 0)), SHOW(p);
    ASK(cudaMalloc(NULL, 4));
    ASK(cudaMalloc(&p, 1ull << 50));
    ASK(cudaFree(NULL));
    ASK(cudaFree(host));
    ASK(cudaFreeHost(NULL));
    ASK(cudaFreeHost(host));
    ASK(cudaMallocHost(&p, 0)), SHOW(p);
    ASK(cudaMallocManaged(&p, 0)), SHOW(p);
    ASK(cudaMallocPitch(&p, &pitch, 0, 4)), SHOW(p);
    ASK(cudaMalloc(&memory, 4096));
    ASK(cudaPointerGetAttributes(&a, host)), SHOW(a.type), SHOW(a.device), SHOW(a.devicePointer), SHOW(a.hostPointer == host);
    ASK(cudaPointerGetAttributes(&a, memory + 1)), SHOW(a.type), SHOW(a.device), SHOW(a.devicePointer == memory + 1), SHOW(a.hostPointer);
    ASK(cudaMallocHost(&p, 64));
    ASK(cudaPointerGetAttributes(&a, p)), SHOW(a.type), SHOW(a.devicePointer == p), SHOW(a.hostPointer == p);
    ASK(cudaFreeHost(p));
    ASK(cudaMallocManaged(&p, 64));
    ASK(cudaPointerGetAttributes(&a, p)), SHOW(a.type), SHOW(a.devicePointer == p), SHOW(a.hostPointer == p);
    ASK(cudaMemPrefetchAsync(p, 64, {cudaMemLocationTypeDevice, 0}, 0));
    ASK(cudaMemPrefetchAsync(p, 64, {cudaMemLocationTypeDevice, 99}, 0));
    ASK(cudaMemAdvise(p, 64, cudaMemAdviseSetPreferredLocation, {cudaMemLocationTypeDevice, 99}));
    ASK(cudaMemAdvise(p, 64, cudaMemAdviseSetReadMostly, {cudaMemLocationTypeDevice, 0}));
    int read_mostly = 0;
    ASK(cudaMemRangeGetAttribute(&read_mostly, 4, cudaMemRangeAttributeReadMostly, p, 64)), SHOW(read_mostly);
    ASK(cudaMemPrefetchAsync(memory, 64, {cudaMemLocationTypeDevice, 0}, 0));
    ASK(cudaFree(p));
}

static void copies() {
    size_t size;
    void *p;
    for (int i = 0; i < 2048; i++) host[i] = i * i;
    ASK(cudaMemcpy(memory, host, 4096, cudaMemcpyDefault));
    ASK(cudaMemcpy(memory, host, 4097, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy(memory, host, 4, (cudaMemcpyKind)9));
    ASK(cudaMemcpy(NULL, NULL, 0, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy(host, host + 4, 4, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy(memory, host, 4, cudaMemcpyDeviceToHost));
    ASK(cudaMemcpy(memory, memory + 9, 4, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy(host, memory, 4, cudaMemcpyDeviceToDevice));
    ASK(cudaMemcpy(host, host + 4, 4, cudaMemcpyHostToHost));
    ASK(cudaMemcpy2D(memory, 16, host, 64, 32, 2, cudaMemcpyHostToDevice));
    ASK(cudaMemcpy2D(memory, 128, host, 64, 32, 5, cudaMemcpyHostToDevice));
    ASK(cudaMemset(memory + 500, 0x1FF, 7));
    ASK(cudaMemset(NULL, 0, 4));
    ASK(cudaMemset2D(memory + 600, 32, 3, 5, 4));
    ASK(cudaMemcpy(host, memory, 4096, cudaMemcpyDeviceToHost)), SHOW(digest(host, 4096));
    cudaPitchedPtr box;
    ASK(cudaMalloc3D(&box, {20, 4, 3})), SHOW(box.pitch), SHOW(box.xsize), SHOW(box.ysize);
    ASK(cudaMemset3D(box, 1, {20, 4, 3}));
    ASK(cudaMemset3D(box, 2, {7, 2, 2}));
    cudaMemcpy3DParms part = {};
    part.srcPtr = box, part.srcPos = {4, 1, 1}, part.dstPtr = {host, 16, 16, 5}, part.dstPos = {1, 2, 0};
    part.extent = {9, 3, 2}, part.kind = cudaMemcpyDeviceToHost;
    ASK(cudaMemcpy3D(&part)), SHOW(digest(host, 4096));
    ASK(cudaGetSymbolSize(&size, table)), SHOW(size);
    ASK(cudaGetSymbolAddress(&p, not_a_symbol));
    ASK(cudaMemcpyToSymbol(not_a_symbol, host, 4));
    ASK(cudaMemcpyToSymbol(table, host, 17));
    ASK(cudaMemcpyToSymbol(table, host, 4, 0, cudaMemcpyDeviceToHost));
    int hundred = 100;
    ASK(cudaMemcpyToSymbol(table, &hundred, 4, 8));
    ASK(cudaMemcpyFromSymbol(host, counter, 4)), SHOW(host[0]);
}

static void launches() {
    cudaFuncAttributes a;
    int n;
    cudaGetLastError();
    SHOW(both++);
    add<<<1, 4>>>(memory, 1000);
    ASK(cudaMemcpy(host, memory, 16, cudaMemcpyDeviceToHost)), SHOW(host[0]), SHOW(host[2]);
    ASK(add<<<0, 4>>>(memory, 1), cudaGetLastError());
    ASK(add<<<1, 2048>>>(memory, 1), cudaGetLastError());
    ASK(add<<<1, 1, 100000>>>(memory, 1), cudaGetLastError());
    ASK(bounded<<<1, 128>>>(), cudaGetLastError());
    ASK(cudaLaunchKernel((void *)devices, 1, 1, NULL, 0, 0));
    ASK(cudaLaunchKernel((void *)NULL, 1, 1, NULL, 0, 0));
    ASK(cudaFuncGetAttributes(&a, (void *)devices));
    ASK(cudaFuncGetAttributes(&a, bounded)), SHOW(a.maxThreadsPerBlock), SHOW(a.sharedSizeBytes), SHOW(a.maxDynamicSharedSizeBytes);
    ASK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&n, add, 128, 0)), SHOW(n);
    ASK(cudaFuncSetCacheConfig(add, cudaFuncCachePreferL1));
    cudaLaunchConfig_t config = {dim3(1), dim3(1)};
    ASK(cudaLaunchKernelEx(&config, greet, 3));
    MUST(cudaDeviceSynchronize());
}

static void waiting() {
    cudaStream_t first, second;
    int *flag;
    MUST(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    MUST(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    MUST(cudaMallocHost(&flag, 8));
    flag[0] = flag[1] = 0;
    raise_flag<<<1, 1>>>(memory);  // Loading a kernel waits for the device, so load it first.
    MUST(cudaDeviceSynchronize());
    cudaGetLastError();
    wait_for<<<1, 1, 0, first>>>(flag, flag + 1);
    ASK(cudaStreamQuery(first));
    ASK(cudaGetLastError());
    flag[0] = 1;
    ASK(cudaStreamSynchronize(first)), SHOW(flag[1]);
    flag[0] = 0;
    wait_for<<<1, 1, 0, first>>>(flag, flag + 1);
    raise_flag<<<1, 1, 0, second>>>(flag);
    ASK(cudaDeviceSynchronize()), SHOW(flag[1]);
}

static void faults() {
    void *p;
    int n;
    ASK(cudaDeviceReset());
    ASK(cudaMemcpyFromSymbol(host, table, 16)), SHOW(host[2]);
    ASK(cudaFree(memory));
    cudaGetLastError();
    stop<<<1, 1>>>();
    ASK(cudaDeviceSynchronize());
    ASK(cudaGetLastError());
    ASK(cudaGetLastError());
    ASK(cudaMalloc(&p, 4));
    ASK(cudaStreamQuery(0));
    ASK(cudaGetDevice(&n));
    ASK(cudaDeviceGetAttribute(&n, cudaDevAttrWarpSize, 0));
    ASK(greet<<<1, 1>>>(1), cudaGetLastError());
}

int main() {
    line_buffered();
    devices();
    allocations();
    copies();
    launches();
    waiting();
    faults();
}
