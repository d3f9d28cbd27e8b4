// What we cannot do, and faults. It is never run on NVIDIA hardware: the test knows what must be said.
#include <assert.h>

#include "answers.h"

extern "C" __global__ void fine(int *out) { *out = 7; }
extern "C" __global__ void strange() { asm volatile("pmevent 7;"); }  // The test misspells it.
extern "C" __global__ void wild(int *out) { out[1 << 28] = 1; }
extern "C" __global__ void doubting(int n) { assert(threadIdx.x < n); }

int main(int, char **argv) {
    line_buffered();
    int *value, got = 0;
    cudaExternalMemory_t memory;
    cudaExternalMemoryHandleDesc handle = {};
    MUST(cudaMalloc(&value, 4));
    if (!strcmp(argv[1], "unsupported")) {
        for (int i = 0; i < 2; i++) ASK(cudaImportExternalMemory(&memory, &handle));
        ASK(cudaGetLastError());
        for (int i = 0; i < 2; i++) ASK(strange<<<1, 1>>>(), cudaGetLastError());
        fine<<<1, 1>>>(value);
    } else if (!strcmp(argv[1], "wild")) {
        wild<<<1, 1>>>(value);
    } else {
        doubting<<<1, 4>>>(3);
    }
    ASK(cudaMemcpy(&got, value, 4, cudaMemcpyDeviceToHost)), SHOW(got);
}
