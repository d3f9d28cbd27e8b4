// Host code that picks a kernel by the device's capability, as frameworks do. Each kernel's body is empty in PTX
// for the other side of 10.0. With -DPROGRAM it has a main, which takes steps: `ask`, `pick`, `plain`,
// `open:LIBRARY`, after which the steps are that library's, and `ptx:TARGET`.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static __global__ void before_blackwell(int *out) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 1000
    *out = __CUDA_ARCH__;
#endif
}

static __global__ void from_blackwell(int *out) {
#if __CUDA_ARCH__ >= 1000
    *out = __CUDA_ARCH__;
#endif
}

static __global__ void plain(int *out) {
#ifdef __CUDA_ARCH__
    *out = __CUDA_ARCH__;
#endif
}

#ifdef __CUDACC_RDC__
__global__ void needs_device_runtime(int *out) { cudaGetDevice(out); }
#endif

static int capability() {
    cudaDeviceProp device;
    cudaGetDeviceProperties(&device, 0);
    return 10 * device.major + device.minor;
}

extern "C" void step(const char *name) {
    if (!strcmp(name, "ask")) return (void)printf("shown %d\n", capability());
    int *out, value = 0;
    cudaMalloc(&out, sizeof *out);
    cudaMemset(out, 0, sizeof *out);
    auto kernel = !strcmp(name, "plain") ? plain : capability() >= 100 ? from_blackwell : before_blackwell;
    kernel<<<1, 1>>>(out);
    int status = cudaGetLastError();
    cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
    status ? printf("error %d\n", status) : printf("ran %d\n", value);
}

#ifdef PROGRAM
static void load(const char *target) {
    char text[100];
    sprintf(text, ".version 8.8\n.target %s\n.address_size 64\n.visible .entry k() { ret; }", target);
    cudaFree(nullptr);
    CUmodule module;
    auto load_data = (decltype(&cuModuleLoadData))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuModuleLoadData");
    printf("loaded %d\n", load_data(&module, text));
}

int main(int, char **words) {
    auto take = step;
    while (*++words)
        if (!strncmp(*words, "open:", 5)) take = (decltype(take))dlsym(dlopen(*words + 5, RTLD_NOW), "step");
        else if (!strncmp(*words, "ptx:", 4)) load(*words + 4);
        else take(*words);
}
#endif
