// Cubins made while the program runs: by NVRTC, and from two pieces of PTX by cuLink and by nvJitLink.
// launches: 3
// needs: cuda
// nvcc: -lnvrtc -lnvJitLink
#include <nvJitLink.h>
#include <nvrtc.h>

#include "driver.h"

static char architecture[32];

static char *compile(const char *source, bool as_cubin) {
    nvrtcProgram program;
    const char *options[] = {architecture, "-rdc=true"};
    size_t size;
    CHECK(nvrtcCreateProgram(&program, source, "piece.cu", 0, nullptr, nullptr));
    CHECK(nvrtcCompileProgram(program, as_cubin ? 1 : 2, options));
    CHECK(as_cubin ? nvrtcGetCUBINSize(program, &size) : nvrtcGetPTXSize(program, &size));
    char *image = (char *)malloc(size);
    CHECK(as_cubin ? nvrtcGetCUBIN(program, image) : nvrtcGetPTX(program, image));
    CHECK(nvrtcDestroyProgram(&program));
    return image;
}

static void run(const void *image, unsigned *data) {
    CUmodule module;
    CUfunction function;
    size_t size = sizeof data;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &data, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    DRIVER(cuModuleLoadData, &module, image);
    DRIVER(cuModuleGetFunction, &function, module, "triple");
    DRIVER(cuLaunchKernel, function, 1, 1, 1, 64, 1, 1, 0, nullptr, nullptr, extra);
    CHECK(cudaDeviceSynchronize());
    DRIVER(cuModuleUnload, module);
}

int main() {
    unsigned *data = counting(64);
    cudaDeviceProp device;
    CHECK(cudaGetDeviceProperties(&device, 0));
    sprintf(architecture, "-arch=sm_%d%d", device.major, device.minor);
    run(compile("extern \"C\" __global__ void triple(unsigned *p) { p[threadIdx.x] *= 3; }", true), data);

    char *pieces[] = {
        compile("__device__ unsigned thrice(unsigned);"
                "extern \"C\" __global__ void triple(unsigned *p) { p[threadIdx.x] = thrice(p[threadIdx.x]); }", false),
        compile("__device__ unsigned three = 3; __device__ unsigned thrice(unsigned x) { return three * x; }", false),
    };
    CUlinkState link;
    void *linked;
    size_t size;
    DRIVER(cuLinkCreate, 0, nullptr, nullptr, &link);
    for (char *piece : pieces) DRIVER(cuLinkAddData, link, CU_JIT_INPUT_PTX, piece, strlen(piece) + 1, "piece", 0, nullptr, nullptr);
    DRIVER(cuLinkComplete, link, &linked, &size);
    run(linked, data);

    nvJitLinkHandle job;
    const char *options[] = {architecture};
    CHECK(nvJitLinkCreate(&job, 1, options));
    for (char *piece : pieces) CHECK(nvJitLinkAddData(job, NVJITLINK_INPUT_PTX, piece, strlen(piece) + 1, "piece"));
    CHECK(nvJitLinkComplete(job));
    CHECK(nvJitLinkGetLinkedCubinSize(job, &size));
    CHECK(nvJitLinkGetLinkedCubin(job, linked = malloc(size)));
    run(linked, data);
    verify("tripled", data, 64, [](unsigned i) { return 27 * i; });
}
