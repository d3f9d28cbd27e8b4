/* A program of the driver API. Given the argument "crash", it ends inside a call. */
#include "common.h"

#include <cuda.h>

enum { COUNT = 512 };

extern const char KERNELS[];
__asm__(".data\nKERNELS: .incbin \"kernels.ptx\"\n.byte 0\n.text");

static CUcontext context;
static CUfunction add;
static CUdeviceptr data;

/* The test driver lacks some, so those are not imported. */
#define LOOKED_UP(name) ((__typeof__(name) *)GetProcAddress(GetModuleHandleA("nvcuda.dll"), #name))

static void launch_through(__typeof__(cuLaunchKernel) *launch, unsigned value) {
    unsigned count = COUNT;
    CHECK(launch(add, COUNT / 256, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&data, &count, &value}, NULL));
}

static DWORD WINAPI launch_on_thread(void *unused) {
    if (context) CHECK(LOOKED_UP(cuCtxSetCurrent)(context));
    return launch_through(cuLaunchKernel, 10), 0;
}

static void call_back(void *text) { SAY("%s\n", (char *)text); }

__declspec(dllexport) __attribute__((noinline)) void launch_every_way(void) {
    launch_through(cuLaunchKernel, 1);
    WaitForSingleObject(CreateThread(NULL, 0, launch_on_thread, NULL, 0, NULL), INFINITE);

    void *entry;
    CHECK(cuGetProcAddress("cuLaunchKernel", &entry, 12000, 0, NULL));
    launch_through(entry, 100);

    char path[MAX_PATH];
    GetFullPathNameA("nvcuda.dll", sizeof path, path, NULL);
    launch_through((void *)GetProcAddress(LoadLibraryA(path), "cuLaunchKernel"), 1000);
    CHECK(cuCtxSynchronize());
}

void start(void) {
    char name[64];
    CUmodule module;
    unsigned *values;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetName(name, sizeof name, 0));
    SAY("%s\n", strcmp(name, "Test GPU") ? "served" : "native");
    if (LOOKED_UP(cuCtxSetCurrent)) {
        CHECK(LOOKED_UP(cuDevicePrimaryCtxRetain)(&context, 0));
        CHECK(LOOKED_UP(cuCtxSetCurrent)(context));
        CHECK(LOOKED_UP(cuLaunchHostFunc)(NULL, call_back, "called back"));
    }
    CHECK(cuModuleLoadData(&module, KERNELS));
    CHECK(cuModuleGetFunction(&add, module, "add"));
    CHECK(cuMemAllocHost((void **)&values, 4 * COUNT));
    CHECK(cuMemAlloc(&data, 4 * COUNT));
    memset(values, 0, 4 * COUNT);
    CHECK(cuMemcpyHtoD(data, values, 4 * COUNT));
    launch_every_way();
    CHECK(cuMemcpyDtoH(values, data, 4 * COUNT));
    SAY("%u %u\n", values[0], values[COUNT - 1]);
    if (strstr(arguments(), "crash")) SetErrorMode(SEM_NOGPFAULTERRORBOX), cuInit(11);
    ExitProcess(7);
}
