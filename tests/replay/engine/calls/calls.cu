// The program behind calls.db, which an NVIDIA GPU recorded: driver calls of each kind, all of which a replay
// can make again.
//
//     nvcc -arch=sm_90 calls.cu -lcuda -o calls

#include <cuda.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call) \
    if (CUresult status = call) return std::printf("%s: %d\n", #call, status)

const char PTX[] = R"(.version 7.8
.target sm_70
.address_size 64
.visible .global .u32 variable;
.visible .entry store(.param .u64 out) {
    .reg .u64 %a;
    ld.param.u64 %a, [out];
    st.u32 [%a], 7;
    ret;
})";

alignas(4096) char host[4096];

int main() {
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuCtxCreate(&context, nullptr, 0, device));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

    CUdeviceptr managed, pooled, pitched, plain, variable;
    size_t pitch;
    void *pinned;
    CHECK(cuMemAllocManaged(&managed, 256, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAllocAsync(&pooled, 256, stream));
    CHECK(cuMemAllocPitch(&pitched, &pitch, 100, 4, 4));
    CHECK(cuMemAlloc(&plain, 256));
    CHECK(cuMemAllocHost(&pinned, 256));
    CHECK(cuMemHostRegister(host, sizeof host, 0));
    CHECK(cuMemsetD32Async(pooled, 1, 64, stream));
    CHECK(cuMemsetD2D8(pitched, pitch, 2, 100, 4));
    CHECK(cuMemcpyHtoD(plain, pinned, 256));
    CHECK(cuMemcpy(managed, plain, 256));
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = CU_MEMORYTYPE_DEVICE, rows.srcDevice = pitched, rows.srcPitch = pitch;
    rows.dstMemoryType = CU_MEMORYTYPE_HOST, rows.dstHost = std::malloc(400), rows.dstPitch = 100;
    rows.WidthInBytes = 100, rows.Height = 4;
    CHECK(cuMemcpy2DAsync(&rows, stream));
    CHECK(cuStreamWriteValue32(stream, plain + 252, 3, 0));
    CHECK(cuLaunchHostFunc(stream, [](void *) {}, host));

    CUmodule module;
    CUfunction function;
    int blocks;
    CHECK(cuModuleLoadDataEx(&module, PTX, 0, nullptr, nullptr));
    CHECK(cuModuleGetFunction(&function, module, "store"));
    CHECK(cuModuleGetGlobal(&variable, nullptr, module, "variable"));
    CHECK(cuMemsetD8(variable, 4, 4));
    CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 32, 0));
    void *parameters[] = {&plain};
    CUlaunchAttribute priority = {CU_LAUNCH_ATTRIBUTE_PRIORITY};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream, &priority, 1};
    CHECK(cuLaunchKernelEx(&config, function, parameters, nullptr));
    parameters[0] = &managed;
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr));
    CHECK(cuStreamSynchronize(stream));

    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuMemFreeAsync(pooled, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemHostUnregister(host));
    CHECK(cuMemFreeHost(pinned));
    CHECK(cuMemFree(managed));
    CHECK(cuModuleUnload(module));
    CHECK(cuCtxDestroy(context));
}
