// The driver API, used rightly and wrongly.
#include <cuda.h>
#include <initializer_list>
#include <thread>

#include "answers.h"

static const char PTX[] = R"(
.version 8.0
.target sm_80
.address_size 64
.global .align 4 .u32 counter = 7;
.const .align 4 .u32 table[4] = {1, 2, 3, 4};
.visible .entry store(.param .u64 out, .param .u8 pad, .param .u32 value) {
    .reg .u64 a; .reg .u32 v;
    ld.param.u64 a, [out]; ld.param.u32 v, [value]; st.global.u32 [a], v; ret;
}
.visible .entry bounded() .maxntid 64, 1, 1 { ret; }
.visible .entry exact() .reqntid 32, 2, 1 { ret; }
.visible .entry tiled(.param .u64 out) {
    .shared .align 4 .u32 tile[1024]; .reg .u64 a; .reg .u32 v;
    ld.param.u64 a, [out]; st.volatile.shared.u32 [tile], 5; ld.volatile.shared.u32 v, [tile];
    st.global.u32 [a], v; ret;
}
)";

static CUcontext context;
static CUdeviceptr memory;
static char host[8192];

static void before_a_context() {
    int n;
    CUdevice device;
    CUdeviceptr p;
    CUcontext c;
    CUstream s;
    CUevent e;
    CUmodule m;
    size_t free_bytes, total;
    unsigned flags;
    const char *text;
    ASK(cuDeviceGetCount(&n));
    ASK(cuCtxGetCurrent(&c));
    ASK(cuMemAlloc(&p, 4));
    ASK(cuDriverGetVersion(&n));
    ASK(cuDriverGetVersion(NULL));
    ASK(cuGetErrorName(CUDA_ERROR_NOT_READY, &text)), TEXT(text);
    ASK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text)), TEXT(text);
    ASK(cuGetErrorName((CUresult)12345, &text)), SHOW(text);
    ASK(cuInit(1));
    ASK(cuInit(0));
    ASK(cuDeviceGet(&device, 99));
    ASK(cuDeviceGet(&device, -1));
    ASK(cuDeviceGet(NULL, 0));
    ASK(cuDeviceGetAttribute(&n, (CUdevice_attribute)9999, 0));
    ASK(cuDeviceGetAttribute(&n, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 99));
    ASK(cuDeviceGetAttribute(&n, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0)), SHOW(n);
    ASK(cuDeviceCanAccessPeer(&n, 0, 0)), SHOW(n);
    ASK(cuCtxGetCurrent(&c)), SHOW(c);
    ASK(cuCtxGetDevice(&device));
    ASK(cuCtxPopCurrent(&c));
    ASK(cuCtxSynchronize());
    ASK(cuMemAlloc(&p, 4));
    ASK(cuMemFree(0));
    ASK(cuMemGetInfo(&free_bytes, &total));
    ASK(cuStreamCreate(&s, 0));
    ASK(cuStreamSynchronize(0));
    ASK(cuEventCreate(&e, 0));
    ASK(cuModuleLoadData(&m, PTX));
    ASK(cuDevicePrimaryCtxGetState(0, &flags, &n)), SHOW(flags), SHOW(n);
    ASK(cuDevicePrimaryCtxRelease(0));
}

static void contexts() {
    CUcontext other, c;
    unsigned flags;
    int active, low, high;
    size_t limit;
    CUdeviceptr p;
    ASK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC));
    ASK(cuDevicePrimaryCtxRetain(&context, 0));
    ASK(cuDevicePrimaryCtxGetState(0, &flags, &active)), SHOW(flags), SHOW(active);
    ASK(cuCtxGetCurrent(&c)), SHOW(c);
    ASK(cuCtxSetCurrent(context));
    ASK(cuCtxGetFlags(&flags)), SHOW(flags);
    ASK(cuCtxGetApiVersion(context, &flags)), SHOW(flags);
    ASK(cuCtxGetStreamPriorityRange(&low, &high)), SHOW(low), SHOW(high);
    for (int i = 0; i < 6; i++) ASK(cuCtxGetLimit(&limit, (CUlimit)i)), SHOW(i == 1 ? 0 : limit);
    ASK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4096));
    ASK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE)), SHOW(limit);
    ASK(cuCtxGetLimit(&limit, (CUlimit)99));
    ASK(cuCtxCreate(&other, NULL, 0, 0));
    ASK(cuCtxGetCurrent(&c)), SHOW(c == other);
    ASK(cuMemAlloc(&p, 4));
    ASK(cuCtxPopCurrent(&c)), SHOW(c == other);
    ASK(cuCtxGetCurrent(&c)), SHOW(c == context);
    std::thread([&] { ASK(cuCtxGetCurrent(&c)), SHOW(c); }).join();
    ASK(cuCtxPushCurrent(other));
    ASK(cuCtxDestroy(other));
    ASK(cuCtxGetCurrent(&c)), SHOW(c == context);
    ASK(cuMemFree(p));
    ASK(cuCtxPushCurrent(NULL));
    ASK(cuCtxDestroy(NULL));
    ASK(cuCtxDestroy(context));
    ASK(cuCtxEnablePeerAccess(context, 0));
}

static void allocations() {
    CUdeviceptr p, base;
    size_t size, pitch;
    unsigned value;
    void *pinned;
    ASK(cuMemAlloc(&p, 0));
    ASK(cuMemAlloc(NULL, 4));
    ASK(cuMemAlloc(&p, 1ull << 50));
    ASK(cuMemAlloc(&memory, 4096)), SHOW(memory % 256);
    ASK(cuMemGetAddressRange(&base, &size, memory + 100)), SHOW(base == memory), SHOW(size);
    ASK(cuMemGetAddressRange(&base, &size, (CUdeviceptr)host));
    ASK(cuMemFree(memory + 256));
    ASK(cuMemFree((CUdeviceptr)host));
    ASK(cuMemFree(0));
    ASK(cuMemAllocPitch(&p, &pitch, 100, 3, 4)), SHOW(pitch);
    ASK(cuMemFree(p));
    ASK(cuMemFree(p));
    ASK(cuMemAllocPitch(&p, &pitch, 100, 3, 3));
    ASK(cuMemAllocPitch(&p, &pitch, 0, 3, 4));
    ASK(cuMemAllocHost(&pinned, 0));
    ASK(cuMemHostAlloc(&pinned, 100, 64));
    ASK(cuMemHostAlloc(&pinned, 100, CU_MEMHOSTALLOC_PORTABLE));
    ASK(cuMemHostGetFlags(&value, pinned)), SHOW(value);
    ASK(cuMemHostGetDevicePointer(&p, (char *)pinned + 8, 0)), SHOW(p - (CUdeviceptr)pinned);
    ASK(cuMemHostGetDevicePointer(&p, host, 0));
    ASK(cuPointerGetAttribute(&value, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pinned)), SHOW(value);
    ASK(cuPointerGetAttribute(&value, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, memory)), SHOW(value);
    ASK(cuPointerGetAttribute(&value, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)host));
    ASK(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_HOST_POINTER, memory));
    ASK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, memory + 1)), SHOW(size);
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int got[] = {9, 9};
    void *into[] = {got, got + 1};
    ASK(cuPointerGetAttributes(2, wanted, into, (CUdeviceptr)host)), SHOW(got[0]), SHOW(got[1]);
    ASK(cuPointerGetAttributes(2, wanted, into, memory)), SHOW(got[0]), SHOW(got[1]);
    ASK(cuMemHostRegister(pinned, 100, 0));
    ASK(cuMemHostUnregister(pinned));
    ASK(cuMemFreeHost((void *)memory));
    ASK(cuMemFreeHost(pinned));
    ASK(cuMemFreeHost(NULL));
    char *own = (char *)malloc(1 << 20);
    ASK(cuMemHostRegister(own, 0, 0));
    ASK(cuMemHostRegister(own, 10000, 0));
    ASK(cuMemHostRegister(own + 16, 100, 0));
    ASK(cuMemFreeHost(own));
    ASK(cuMemHostUnregister(own));
    ASK(cuMemHostUnregister(own));
    ASK(cuMemAllocManaged(&p, 100, 0));
    ASK(cuMemAllocManaged(&p, 0, CU_MEM_ATTACH_GLOBAL));
    ASK(cuMemAllocManaged(&p, 100, CU_MEM_ATTACH_GLOBAL));
    value = 0;
    ASK(cuPointerGetAttribute(&value, CU_POINTER_ATTRIBUTE_IS_MANAGED, p)), SHOW(value);
    ASK(cuPointerGetAttribute(&value, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, p)), SHOW(value);
    ASK(cuMemFree(p));
}

static void copies() {
    for (size_t i = 0; i < sizeof host; i++) host[i] = i * 7 + i / 256;
    ASK(cuMemcpyHtoD(memory, host, 4096));
    ASK(cuMemcpyHtoD(memory, host, 4097));
    ASK(cuMemcpyHtoD(memory + 4000, host, 100));
    CUdeviceptr odd;
    MUST(cuMemAlloc(&odd, 100));
    ASK(cuMemcpyHtoD(odd, host, 101));
    ASK(cuMemsetD8(odd, 0, 101));
    ASK(cuMemcpyHtoD(0, host, 4));
    ASK(cuMemcpyHtoD(0, NULL, 0));
    ASK(cuMemcpyHtoD(memory, NULL, 4));
    ASK(cuMemcpyDtoH(host, memory, 4097));
    ASK(cuMemcpyDtoH(host, 64, 4));
    ASK(cuMemcpyDtoD(memory, memory + 2048, 2049));
    ASK(cuMemcpyDtoD(memory, memory + 2048, 100));
    ASK(cuMemcpy((CUdeviceptr)host, (CUdeviceptr)host + 100, 10));
    ASK(cuMemsetD8(memory, 1, 4097));
    ASK(cuMemsetD8(0, 1, 0));
    ASK(cuMemsetD8((CUdeviceptr)host, 1, 4));
    ASK(cuMemsetD32(memory + 2, 1, 4));
    ASK(cuMemsetD16(memory + 2, 0x1234, 5));
    ASK(cuMemsetD2D32(memory + 1024, 64, 0xAABBCCDD, 3, 4));
    ASK(cuMemsetD2D8(memory, 8, 1, 9, 2));
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = CU_MEMORYTYPE_HOST, rows.srcHost = host, rows.srcPitch = 50, rows.srcXInBytes = 3;
    rows.dstMemoryType = CU_MEMORYTYPE_DEVICE, rows.dstDevice = memory, rows.dstPitch = 512, rows.dstY = 4;
    rows.WidthInBytes = 20, rows.Height = 4;
    ASK(cuMemcpy2D(&rows));
    rows.Height = 5;
    ASK(cuMemcpy2D(&rows));
    rows.Height = 2, rows.srcPitch = 10;
    ASK(cuMemcpy2D(&rows));
    ASK(cuMemcpy2D(NULL));
    ASK(cuMemcpyDtoH(host, memory, 4096)), SHOW(digest(host, 4096));
}

static void launches() {
    CUmodule module, bad;
    CUfunction store, bounded, exact, tiled, f;
    CUdeviceptr p;
    size_t size, offset;
    int n;
    unsigned value = 41, got;
    char pad = 0;
    const char *name;
    void *args[] = {&memory, &pad, &value};
    ASK(cuModuleLoadData(&bad, NULL));
    ASK(cuModuleLoadData(&bad, "neither PTX nor ELF"));
    ASK(cuModuleLoad(&bad, "/no/such/file.ptx"));
    ASK(cuModuleLoadData(&module, PTX));
    ASK(cuModuleGetFunction(&f, module, "absent"));
    ASK(cuModuleGetFunction(&f, NULL, "store"));
    ASK(cuModuleGetGlobal(&p, &size, module, "absent"));
    ASK(cuModuleGetGlobal(NULL, &size, module, "table")), SHOW(size);
    ASK(cuModuleGetGlobal(&p, NULL, module, "counter"));
    ASK(cuMemcpyDtoH(&got, p, 4)), SHOW(got);
    ASK(cuMemFree(p));
    MUST(cuModuleGetFunction(&store, module, "store"));
    MUST(cuModuleGetFunction(&bounded, module, "bounded"));
    MUST(cuModuleGetFunction(&exact, module, "exact"));
    MUST(cuModuleGetFunction(&tiled, module, "tiled"));
    ASK(cuModuleGetFunction(&f, module, "store")), SHOW(f == store);
    ASK(cuFuncGetName(&name, store)), TEXT(name);
    ASK(cuFuncGetParamInfo(store, 2, &offset, &size)), SHOW(offset), SHOW(size);
    ASK(cuFuncGetParamInfo(store, 3, &offset, &size));
    ASK(cuKernelGetParamInfo((CUkernel)store, 0, &offset, &size));
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, bounded)), SHOW(n);
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, tiled)), SHOW(n);
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, tiled)), SHOW(n);
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_PTX_VERSION, tiled)), SHOW(n);
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_BINARY_VERSION, tiled)), SHOW(n);
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, tiled)), SHOW(n);
    ASK(cuFuncGetAttribute(&n, (CUfunction_attribute)99, tiled));
    ASK(cuFuncSetAttribute(tiled, CU_FUNC_ATTRIBUTE_NUM_REGS, 1));
    ASK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, 0, args, NULL));
    ASK(cuMemcpyDtoH(&got, memory, 4)), SHOW(got);
    ASK(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, 0, args, NULL));
    ASK(cuLaunchKernel(store, 0, 1, 1, 1, 1, 1, 0, 0, args, NULL));
    ASK(cuLaunchKernel(store, 1, 65536, 1, 1, 1, 1, 0, 0, args, NULL));
    ASK(cuLaunchKernel(store, 1, 1, 1, 1025, 1, 1, 0, 0, args, NULL));
    ASK(cuLaunchKernel(store, 1, 1, 1, 64, 32, 1, 0, 0, args, NULL));
    ASK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 65, 0, 0, args, NULL));
    ASK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL));
    ASK(cuLaunchKernel(bounded, 1, 1, 1, 65, 1, 1, 0, 0, NULL, NULL));
    ASK(cuLaunchKernel(exact, 1, 1, 1, 64, 1, 1, 0, 0, NULL, NULL));
    ASK(cuLaunchKernel(exact, 1, 1, 1, 32, 2, 1, 0, 0, NULL, NULL));
    ASK(cuLaunchKernel(tiled, 1, 1, 1, 1, 1, 1, 45056, 0, args, NULL));
    ASK(cuLaunchKernel(tiled, 1, 1, 1, 1, 1, 1, 45057, 0, args, NULL));
    ASK(cuFuncSetAttribute(tiled, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 20));
    ASK(cuFuncSetAttribute(tiled, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 50000));
    ASK(cuLaunchKernel(tiled, 1, 1, 1, 1, 1, 1, 50000, 0, args, NULL));
    struct { CUdeviceptr out; char pad; unsigned value; } packed = {memory, 0, 43};
    size = sizeof packed;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, NULL};
    ASK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, 0, args, extra));
    ASK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, 0, NULL, extra));
    ASK(cuMemcpyDtoH(&got, memory, 4)), SHOW(got);
    ASK(cuLaunchCooperativeKernel(store, 1 << 20, 1, 1, 1024, 1, 1, 0, 0, args));
    for (int threads : {1, 33, 96, 256, 1000, 1024, 1025})
        ASK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&n, store, threads, 0)), SHOW(n);
    ASK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&n, store, 0, 0));
    for (int bytes : {7000, 20000, 49152, 49153})
        ASK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&n, store, 64, bytes)), SHOW(n);
    int grid;
    ASK(cuOccupancyMaxPotentialBlockSize(&grid, &n, store, NULL, 0, 0)), SHOW(n);
    ASK(cuOccupancyMaxPotentialBlockSize(&grid, &n, bounded, NULL, 0, 0)), SHOW(n);
    ASK(cuOccupancyMaxPotentialBlockSize(&grid, &n, store, [](int n) { return (size_t)n * 100; }, 0, 0)), SHOW(n);
    ASK(cuModuleUnload(module));

    CUlibrary library;
    CUkernel kernel;
    ASK(cuLibraryLoadData(&library, PTX, NULL, NULL, 0, NULL, NULL, 0));
    ASK(cuLibraryGetKernel(&kernel, library, "absent"));
    ASK(cuLibraryGetKernel(&kernel, library, "store"));
    ASK(cuLibraryGetKernelCount(&got, library)), SHOW(got);
    ASK(cuKernelGetName(&name, kernel)), TEXT(name);
    ASK(cuKernelGetFunction(&f, kernel)), SHOW(f == (CUfunction)kernel);
    ASK(cuFuncGetParamInfo((CUfunction)kernel, 0, &offset, &size));
    ASK(cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, (CUfunction)kernel));
    ASK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, 0, args, NULL));
    ASK(cuLibraryGetGlobal(&p, &size, library, "table")), SHOW(size);
    ASK(cuLibraryGetManaged(&p, &size, library, "table"));
    ASK(cuCtxSynchronize());
    ASK(cuLibraryUnload(library));

    CUlinkState link;
    void *image;
    ASK(cuLinkCreate(0, NULL, NULL, &link));
    ASK(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)PTX, sizeof PTX, "one", 0, NULL, NULL));
    ASK(cuLinkComplete(link, &image, &size));
    ASK(cuModuleLoadData(&module, image));
    ASK(cuLinkDestroy(link));
    ASK(cuModuleGetFunction(&store, module, "store"));
    value = 47;
    ASK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, 0, args, NULL));
    ASK(cuMemcpyDtoH(&got, memory, 4)), SHOW(got);
}

static void streams() {
    CUstream stream, other;
    CUevent start, end, untimed;
    unsigned flags;
    int priority;
    float ms;
    ASK(cuStreamCreate(&stream, 8));
    ASK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, -100));
    ASK(cuStreamGetPriority(stream, &priority)), SHOW(priority);
    ASK(cuStreamGetFlags(stream, &flags)), SHOW(flags);
    ASK(cuStreamQuery(stream));
    ASK(cuStreamDestroy(0));
    ASK(cuStreamDestroy(CU_STREAM_PER_THREAD));
    ASK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    ASK(cuEventCreate(&start, 64));
    ASK(cuEventCreate(&start, CU_EVENT_INTERPROCESS));
    MUST(cuEventCreate(&start, 0));
    MUST(cuEventCreate(&end, 0));
    MUST(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
    ASK(cuEventQuery(start));
    ASK(cuEventSynchronize(start));
    ASK(cuStreamWaitEvent(stream, start, 0));
    ASK(cuEventElapsedTime(&ms, start, end));
    ASK(cuEventRecord(NULL, stream));
    ASK(cuEventDestroy(NULL));
    MUST(cuEventRecord(start, stream));
    MUST(cuEventRecord(untimed, stream));
    MUST(cuStreamSynchronize(stream));
    ASK(cuEventElapsedTime(&ms, start, untimed));

    volatile unsigned *flag;
    MUST(cuMemAllocHost((void **)&flag, 8));
    flag[0] = flag[1] = 0;
    MUST(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    ASK(cuStreamWaitValue32(stream, (CUdeviceptr)flag, 3, CU_STREAM_WAIT_VALUE_GEQ));
    ASK(cuEventRecord(end, stream));
    ASK(cuStreamWaitEvent(other, end, 0));
    ASK(cuStreamWriteValue32(other, (CUdeviceptr)(flag + 1), 9, 0));
    ASK(cuStreamQuery(other));
    ASK(cuEventQuery(end));
    ASK(cuEventElapsedTime(&ms, start, end));
    SHOW(flag[1]);
    flag[0] = 4;
    ASK(cuStreamSynchronize(other)), SHOW(flag[1]);
    ASK(cuEventElapsedTime(&ms, start, end)), SHOW(ms >= 0);
    ASK(cuLaunchHostFunc(stream, [](void *p) { *(unsigned *)p = 77; }, (void *)flag));
    ASK(cuStreamAddCallback(stream, [](CUstream, CUresult r, void *p) { *(unsigned *)p += 1 + r; }, (void *)flag, 0));
    ASK(cuStreamSynchronize(stream)), SHOW(flag[0]);
    ASK(cuStreamDestroy(stream));
}

static void virtual_memory() {
    CUmemAllocationProp prop = {};
    prop.type = CU_MEM_ALLOCATION_TYPE_PINNED, prop.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemAccessDesc access = {prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle first, second;
    CUdeviceptr base, p;
    size_t unit;
    unsigned long long flags;
    ASK(cuMemGetAllocationGranularity(&unit, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM)), SHOW(unit);
    ASK(cuMemCreate(&first, 4096, &prop, 0));
    ASK(cuMemCreate(&first, unit, &prop, 0));
    ASK(cuMemCreate(&second, unit, &prop, 0));
    ASK(cuMemAddressReserve(&base, 100, 0, 0, 0));
    ASK(cuMemAddressReserve(&base, 3 * unit, 0, 0, 0)), SHOW(base % unit);
    ASK(cuMemMap(base, unit, 0, first, 0));
    ASK(cuMemMap(base, unit, 0, second, 0));
    ASK(cuMemMap(base + unit, unit, 0, second, 0));
    ASK(cuMemSetAccess(base, 3 * unit, &access, 1));
    ASK(cuMemSetAccess(base, 2 * unit, &access, 1));
    ASK(cuMemGetAccess(&flags, &prop.location, base)), SHOW(flags);
    ASK(cuMemRelease(second));
    ASK(cuMemsetD8(base + unit - 4, 0x5A, 8));
    ASK(cuMemcpyDtoH(host, base + unit - 4, 8)), SHOW(digest(host, 8));
    ASK(cuMemAddressFree(base, 3 * unit));
    ASK(cuMemUnmap(base, 2 * unit));
    ASK(cuMemMap(base + 2 * unit, unit, 0, first, 0));
    ASK(cuMemSetAccess(base + 2 * unit, unit, &access, 1));
    ASK(cuMemcpyDtoH(host, base + 3 * unit - 4, 4)), SHOW(digest(host, 4));
    ASK(cuMemUnmap(base + 2 * unit, unit));
    ASK(cuMemRelease(first));
    ASK(cuMemAddressFree(base, 3 * unit));

    CUmemoryPool pool;
    ASK(cuDeviceGetDefaultMemPool(&pool, 0));
    ASK(cuMemPoolDestroy(pool));
    ASK(cuMemAllocAsync(&p, 0, 0)), SHOW(p);
    ASK(cuMemAllocAsync(&p, 1024, 0));
    ASK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &flags)), SHOW(flags);
    ASK(cuMemFreeAsync(p, 0));
    ASK(cuMemFreeAsync(0, 0));
    ASK(cuStreamSynchronize(0));
    ASK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &flags)), SHOW(flags);
}

int main() {
    line_buffered();
    before_a_context();
    contexts();
    allocations();
    copies();
    launches();
    streams();
    virtual_memory();
    CUdeviceptr p;
    ASK(cuDevicePrimaryCtxRelease(0));
    ASK(cuMemAlloc(&p, 4));
}
