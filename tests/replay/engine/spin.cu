// Waits for a flag that nothing sets. With an argument, it first loads a module that is not valid.
#include <cuda.h>

extern "C" __global__ void spin(volatile int *flag, int wanted) {
    while (*flag != wanted) {}
}

int main(int count, char **) {
    int *flag;
    cudaMalloc(&flag, sizeof *flag);
    cudaMemset(flag, 0, sizeof *flag);
    spin<<<1, 1>>>(flag, 0);
    if (count > 1) {
        CUmodule module;
        return !cuModuleLoadData(&module, "no PTX at all");
    }
    spin<<<1, 1>>>(flag, 1);
    cudaDeviceSynchronize();
}
