// Ten thousand streams, each held up in the way that the argument names, while one more has work to do.
// Prints how many got past early and whether the free stream ran, and waits for a line, so that threads can be
// counted. Then lets all go, and prints how many got past and the status.
#include <cuda.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { STREAMS = 10000, SPINNING = 100 };

struct Shared {
    volatile int open, free_ran;
    int passed;
};

__global__ void pass(Shared *shared) { atomicAdd(&shared->passed, 1); }

__global__ void spin(Shared *shared) {
    while (!shared->open) __nanosleep(1000000);
}

__global__ void mark(Shared *shared) { shared->free_ran = 1; }

void wait_on_host(void *shared) {
    while (!((Shared *)shared)->open) usleep(20000);
}

int main(int, char **arguments) {
    auto is = [&](const char *name) { return !strcmp(arguments[1], name); };
    Shared *shared;
    cudaMallocHost(&shared, sizeof *shared);
    memset(shared, 0, sizeof *shared);
    cudaStream_t stream, first;
    cudaEvent_t event;
    cudaEventCreate(&event);
    cudaStreamCreate(&first);
    cudaLaunchHostFunc(first, wait_on_host, shared);
    cudaEventRecord(event, first);
    for (int i = 0; i < STREAMS; i++) {
        cudaStreamCreate(&stream);
        if (is("callbacks")) cudaLaunchHostFunc(stream, wait_on_host, shared);
        else if (is("values")) cuStreamWaitValue32(stream, (CUdeviceptr)&shared->open, 1, CU_STREAM_WAIT_VALUE_EQ);
        else if (is("kernels") && i < SPINNING) spin<<<1, 1, 0, stream>>>(shared);
        else cudaStreamWaitEvent(stream, event);
        pass<<<1, 1, 0, stream>>>(shared);
    }
    cudaStreamCreate(&stream);
    mark<<<1, 1, 0, stream>>>(shared);
    Shared seen;
    cudaMemcpyAsync(&seen, shared, sizeof seen, cudaMemcpyDefault, stream);
    cudaStreamSynchronize(stream);
    printf("%d %d\n", seen.passed, seen.free_ran);
    fflush(stdout);
    getchar();
    shared->open = 1;
    int status = cudaDeviceSynchronize();
    printf("%d %d\n", shared->passed, status);
}
