// Calls that are made again and again, with something changed in between that the next one must notice.
// Most kernels here are one step of a hash, so the result tells whether any was lost, repeated or out of order.
#include <assert.h>
#include <cuda.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "answers.h"

#define REPEAT for (int n = 0; n < 20; n++)

struct Odd {
    char letter;
    double real;
};

__device__ unsigned of_the_context;

__global__ void step(unsigned *value, unsigned add) { *value = *value * 31 + add; }

__global__ void count(char letter, unsigned *total, Odd odd, short last) {
    atomicAdd(total, letter + odd.letter + unsigned(odd.real) + last + gridDim.y * blockIdx.z + threadIdx.y);
}

__global__ void use_shared(unsigned *value, int words) {
    extern __shared__ unsigned memory[];
    volatile unsigned *last = memory + words - 1;
    *last = words, *value += *last;
}

__global__ void wait_for(volatile unsigned *flag, unsigned wanted) {
    while (*flag < wanted) {}
}

__global__ void fetch(unsigned *value, cudaTextureObject_t texture) { *value += tex1Dfetch<unsigned>(texture, 0); }

__global__ void say(int number) { printf("kernel %d\n", number); }

__global__ void bump() { of_the_context++; }

__global__ void insist(int number) { assert(number < 10); }

static unsigned *value, *pinned;
static cudaStream_t first, second, apart;
static cudaEvent_t event;

static unsigned fetched() {
    unsigned got;
    MUST(cudaDeviceSynchronize());
    MUST(cudaMemcpy(&got, value, 4, cudaMemcpyDeviceToHost));
    MUST(cudaMemset(value, 0, 4));
    MUST(cudaDeviceSynchronize());
    return got;
}

static void launches() {
    for (int n = 0; n < 5000; n++) step<<<1, 1>>>(value, n);
    SHOW(fetched());
    REPEAT count<<<dim3(n + 1, 2, n % 3 + 1), dim3(2, n % 2 + 1)>>>(n, value, Odd{char(2 * n), 3.0 * n}, 100 * n);
    SHOW(fetched());
    for (dim3 grid : {dim3(0), dim3(1, 65536), dim3(1, 1, 0), dim3(1u << 31)}) {
        step<<<grid, 1>>>(value, 1);
        step<<<1, 1>>>(value, 2);
        ASK(cudaPeekAtLastError());
        ASK(cudaGetLastError());
        ASK(cudaGetLastError());
    }
    cudaLaunchAttribute hint = {cudaLaunchAttributePriority};
    REPEAT {
        cudaLaunchConfig_t config = {1, 1, 0, first, &hint, unsigned(n % 2)};
        MUST(cudaLaunchKernelEx(&config, step, value, n));
    }
    SHOW(fetched());
    for (int most : {60000, 50000, 60000}) {
        REPEAT MUST(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
        REPEAT use_shared<<<1, 1, 56000>>>(value, 14000), use_shared<<<1, 1, 49600>>>(value, 12400);
        ASK(cudaGetLastError());
        SHOW(fetched());
    }
    for (int n = 0; n < 3; n++) say<<<1, 1>>>(n), step<<<1, 1>>>(value, n);
    SHOW(fetched());
}

static void transfers() {
    unsigned *words, *other;
    MUST(cudaMalloc(&words, 4096));
    MUST(cudaMalloc(&other, 4 << 20));
    for (int n = 0; n < 1024; n++) pinned[n] = n * n;
    MUST(cudaMemsetAsync(words, 0, 4096, first));
    REPEAT {
        MUST(cudaMemcpyAsync(words + 3 * n, pinned + n, 4 * n + 4, cudaMemcpyHostToDevice, first));
        MUST(cudaMemsetAsync(words + 100 + n, 0x100 + n, n + 1, first));
        MUST(cuMemsetD16Async((CUdeviceptr)(words + 200 + n), 0x1234 + n, 3, first));
        MUST(cuMemsetD32Async((CUdeviceptr)(words + 300 + 2 * n), 0x12345678 + n, 3, first));
        MUST(cudaMemcpyAsync(other + n, words + 2 * n, 400, cudaMemcpyDefault, first));
        MUST(cudaMemcpy(words + 500 + n, other + n, 40, cudaMemcpyDeviceToDevice));
    }
    MUST(cudaMemcpy(pinned, words, 4096, cudaMemcpyDeviceToHost));
    SHOW(digest(pinned, 4096));
    REPEAT {
        step<<<1, 1>>>(value, n);
        MUST(cudaMemcpy(pinned, value, 4, cudaMemcpyDefault));
        pinned[1 + n] = pinned[0];
    }
    SHOW(digest(pinned, 84));
    ASK(cuMemsetD32Async((CUdeviceptr)words + 2, 0, 1, first));
    ASK(cudaMemcpyAsync(other + (1 << 20) - 1, words, 8, cudaMemcpyDefault, first));
    ASK(cudaMemsetAsync(other, 0, (4 << 20) + 1, first));
    MUST(cudaFree(other));
    ASK(cudaMemsetAsync(other, 0, 4, first));
    ASK(cudaGetLastError());
    SHOW(fetched());
}

static void order() {
    REPEAT step<<<1, 1, 0, first>>>(value, n), step<<<1, 1>>>(value, 7), step<<<1, 1, 0, second>>>(value, 9),
        step<<<1, 1>>>(value, 5);
    SHOW(fetched());
    auto pass = [](cudaStream_t from, cudaStream_t to, int add) {
        step<<<1, 1, 0, from>>>(pinned, add);
        MUST(cudaEventRecord(event, from));
        MUST(cudaStreamWaitEvent(to, event));
    };
    *pinned = 0;
    REPEAT {
        pass(first, apart, n), pass(apart, first, 3);
        if (n % 5 == 2) MUST(cudaLaunchHostFunc(first, [](void *) { usleep(2000), *pinned ^= 0x55; }, NULL));
    }
    MUST(cudaEventSynchronize(event));
    SHOW(*pinned);
    REPEAT {
        unsigned pageable = n;
        step<<<1, 1, 0, apart>>>(value + 1, 1);
        MUST(cudaMemcpyAsync(value + 1, &pageable, 4, cudaMemcpyHostToDevice, apart));
        step<<<1, 1, 0, apart>>>(value + 1, 2);
        MUST(cudaMemcpyAsync(pinned + n, value + 1, 4, cudaMemcpyDeviceToHost, apart));
    }
    MUST(cudaStreamSynchronize(apart));
    SHOW(digest(pinned, 80));
    volatile int turn = 0;
    std::vector<std::thread> threads;
    for (int id = 0; id < 3; id++)
        threads.emplace_back([&turn, id] {
            REPEAT {
                while (turn % 3 != id) usleep(10);
                step<<<1, 1, 0, apart>>>(value, turn);
                step<<<1, 1, 0, cudaStreamPerThread>>>(value + 2 + id, n);
                turn = turn + 1;
            }
        });
    for (std::thread &thread : threads) thread.join();
    SHOW(fetched());
}

static void waiting_for_the_host() {
    volatile unsigned *flag = pinned;
    *flag = 0;
    for (unsigned n = 1; n <= 3; n++) {
        wait_for<<<1, 1, 0, first>>>(flag, n);
        step<<<1, 1, 0, first>>>(value, n);
        MUST(cudaEventRecord(event, first));
        ASK(cudaStreamQuery(first));
        ASK(cudaStreamQuery(0));
        ASK(cudaEventQuery(event));
        *flag = n;
        MUST(cudaEventSynchronize(event));
        MUST(cudaStreamSynchronize(first));
        ASK(cudaStreamQuery(0));
    }
    SHOW(fetched());
}

static void graphs() {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamCaptureStatus status;
    for (int round = 0; round < 2; round++) {
        REPEAT step<<<1, 1, 0, first>>>(value, n), cudaStreamIsCapturing(first, &status);
        SHOW(status);
        MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
        REPEAT step<<<1, 1, 0, first>>>(value, n + round), cudaStreamIsCapturing(first, &status);
        MUST(cudaMemcpyAsync(pinned, value, 4, cudaMemcpyDeviceToHost, first));
        SHOW(status);
        MUST(cudaStreamEndCapture(first, &graph));
        SHOW(fetched());
        cudaGraphExecUpdateResultInfo result;
        MUST(round ? cudaGraphExecUpdate(exec, graph, &result) : cudaGraphInstantiate(&exec, graph));
        REPEAT MUST(cudaGraphLaunch(exec, first));
        SHOW(fetched());
        SHOW(*pinned);
        if (round) continue;
        size_t one = 1;
        cudaGraphNode_t root;
        MUST(cudaGraphGetRootNodes(graph, &root, &one));
        for (int enabled : {0, 1}) {
            MUST(cudaGraphNodeSetEnabled(exec, root, enabled));
            REPEAT MUST(cudaGraphLaunch(exec, first));
            SHOW(fetched());
        }
    }
    REPEAT MUST(cudaGraphLaunch(exec, first));
    MUST(cudaGraphExecDestroy(exec));
    SHOW(fetched());
}

// So many that any table of them has to grow.
static void textures() {
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    cudaTextureDesc sampling = {};
    resource.res.linear = {value + 128, cudaCreateChannelDesc<unsigned>(), 4};
    MUST(cudaMemset(value + 128, 1, 4));
    for (int n = 0; n < 70; n++) {
        cudaTextureObject_t texture;
        MUST(cudaCreateTextureObject(&texture, &resource, &sampling, NULL));
        fetch<<<1, 1>>>(value, texture), fetch<<<1, 1>>>(value, texture);
    }
    SHOW(fetched());
}

static void contexts() {
    CUcontext both[2], current;
    MUST(cuCtxGetCurrent(&both[0]));
    MUST(cuCtxCreate(&both[1], NULL, 0, 0));
    int wrong = 0;
    REPEAT for (int which : {0, 1, 1}) {
        MUST(cuCtxSetCurrent(both[which]));
        MUST(cuCtxGetCurrent(&current));
        wrong += current != both[which];
        bump<<<1, 1>>>();
    }
    SHOW(wrong);
    for (CUcontext context : both) {
        unsigned bumps;
        MUST(cuCtxSetCurrent(context));
        MUST(cudaMemcpyFromSymbol(&bumps, of_the_context, 4));
        SHOW(bumps);
    }
    MUST(cuCtxDestroy(both[1]));
    MUST(cudaSetDevice(0));
    MUST(cudaDeviceReset());
    REPEAT bump<<<1, 1>>>();
    unsigned bumps;
    MUST(cudaMemcpyFromSymbol(&bumps, of_the_context, 4));
    SHOW(bumps);
}

static void fault() {
    for (int n = 0; n <= 10; n++) insist<<<1, 1>>>(n);
    ASK(cudaDeviceSynchronize());
    ASK(cudaGetLastError());
    insist<<<1, 1>>>(0);
    ASK(cudaGetLastError());
    ASK(cudaDeviceSynchronize());
}

int main() {
    line_buffered();
    MUST(cudaMalloc(&value, 4096));
    MUST(cudaMemset(value, 0, 4096));
    MUST(cudaMallocHost(&pinned, 4096));
    MUST(cudaStreamCreate(&first));
    MUST(cudaStreamCreate(&second));
    MUST(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));
    MUST(cudaEventCreate(&event));
    launches(), transfers(), order(), waiting_for_the_host(), graphs(), textures(), contexts(), fault();
}
