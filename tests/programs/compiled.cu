// Cubins made while the program runs: by NVRTC, from two pieces of PTX by cuLink and nvJitLink, and by LTO.
// launches: 4
// nvcc: -l:libnvrtc.so.13 -l:libnvJitLink.so.13
#include <nvJitLink.h>
#include <nvrtc.h>

#include "driver.h"

static const char WHOLE[] = "extern \"C\" __global__ void triple(unsigned *p) { p[threadIdx.x] *= 3; }";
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
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &data, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    DRIVER(cuModuleLoadData, &module, image);
    DRIVER(cuModuleGetFunction, &function, module, "triple");
    DRIVER(cuLaunchKernel, function, 1, 1, 1, 64, 1, 1, 0, nullptr, nullptr, extra);
    CHECK(cudaDeviceSynchronize());
    DRIVER(cuModuleUnload, module);
}

static void *finish(nvJitLinkHandle job) {
    size_t size;
    CHECK(nvJitLinkComplete(job));
    CHECK(nvJitLinkGetLinkedCubinSize(job, &size));
    void *cubin = malloc(size);
    CHECK(nvJitLinkGetLinkedCubin(job, cubin));
    CHECK(nvJitLinkDestroy(&job));
    return cubin;
}

int main() {
    unsigned *data = counting(64);
    cudaDeviceProp device;
    CHECK(cudaGetDeviceProperties(&device, 0));
    sprintf(architecture, "-arch=sm_%d%d", device.major, device.minor);
    run(compile(WHOLE, true), data);

    char *pieces[] = {
        compile(
            "__device__ unsigned thrice(unsigned);"
            "extern \"C\" __global__ void triple(unsigned *p) { p[threadIdx.x] = thrice(p[threadIdx.x]); }",
            false),
        compile("__device__ unsigned three = 3; __device__ unsigned thrice(unsigned x) { return three * x; }",
                false),
    };
    CUlinkState link;
    void *linked;
    size_t size;
    DRIVER(cuLinkCreate, 0, nullptr, nullptr, &link);
    for (char *piece : pieces)
        DRIVER(cuLinkAddData, link, CU_JIT_INPUT_PTX, piece, strlen(piece) + 1, "piece", 0, nullptr, nullptr);
    DRIVER(cuLinkComplete, link, &linked, &size);
    run(linked, data);

    nvJitLinkHandle job;
    const char *options[] = {architecture};
    CHECK(nvJitLinkCreate(&job, 1, options));
    for (char *piece : pieces)
        CHECK(nvJitLinkAddData(job, NVJITLINK_INPUT_PTX, piece, strlen(piece) + 1, "piece"));
    run(finish(job), data);
    verify("tripled", data, 64, [](unsigned i) { return 27 * i; });

    nvrtcProgram program;
    const char *optimising[] = {architecture, "-dlto"}, *linking[] = {architecture, "-lto"};
    CHECK(nvrtcCreateProgram(&program, WHOLE, "whole.cu", 0, nullptr, nullptr));
    CHECK(nvrtcCompileProgram(program, 2, optimising));
    CHECK(nvrtcGetLTOIRSize(program, &size));
    CHECK(nvrtcGetLTOIR(program, (char *)(linked = malloc(size))));
    CHECK(nvJitLinkCreate(&job, 2, linking));
    CHECK(nvJitLinkAddData(job, NVJITLINK_INPUT_LTOIR, linked, size, "whole"));
    run(finish(job), data);
    unsigned last;
    CHECK(cudaMemcpy(&last, data + 63, 4, cudaMemcpyDeviceToHost));
    EXPECT(last == 81 * 63);
}
