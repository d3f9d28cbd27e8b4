// Calls that are made again and again, with something changed in between that the next one must notice.
// Most kernels here are one step of a hash, so the result tells whether any was lost, repeated or out of order.
// An argument names one of the scenes that only `run` can play.
#include <assert.h>
#include <cuda.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "answers.h"

#define REPEAT for (int n = 0; n < 20; n++)

struct Odd {
    char letter;
    double real;
};

struct Large {
    unsigned words[900];
};

__device__ unsigned of_the_context;

__global__ void step(unsigned *value, unsigned add) { *value = *value * 31 + add; }

__global__ void count(char letter, unsigned *total, Odd odd, short last) {
    atomicAdd(total, letter + odd.letter + unsigned(odd.real) + last + gridDim.y * blockIdx.z + threadIdx.y);
}

__global__ void step_by(unsigned *value, Large large) { *value = *value * 31 + large.words[0] + large.words[899]; }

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
    for (int n = 0; n < 2500; n++) step<<<1, 1>>>(value, n);
    SHOW(fetched());
    for (unsigned n = 0; n < 700; n++) {
        Large large = {n};
        large.words[899] = n * n;
        step_by<<<1, 1>>>(value, large);
    }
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
    MUST(cudaMemcpy2DAsync(words + 600, 48, words + 1, 64, 20, 9, cudaMemcpyDeviceToDevice, first));
    MUST(cudaMemset2DAsync(words + 800, 40, 0x77, 7, 5, first));
    MUST(cudaMemcpy2DAsync(words + 900, 12, pinned + 5, 100, 8, 6, cudaMemcpyHostToDevice, first));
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

// All of it together is more than a small device has.
static void pool() {
    unsigned *scratch;
    for (int n = 0; n < 40; n++) {
        MUST(cudaMallocAsync(&scratch, 32 << 20, first));
        MUST(cudaMemsetAsync(scratch, n, 4, first));
        step<<<1, 1, 0, first>>>(scratch, n);
        MUST(cudaMemcpyAsync(pinned + n, scratch, 4, cudaMemcpyDeviceToHost, first));
        MUST(cudaFreeAsync(scratch, first));
    }
    MUST(cudaStreamSynchronize(first));
    SHOW(digest(pinned, 160));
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

// It is at the other end of the last socket that the stubs opened.
static int worker() {
    struct ucred peer = {};
    socklen_t size = sizeof peer;
    for (int descriptor = 1023; !peer.pid && descriptor > 2; descriptor--)
        getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (!peer.pid || peer.pid == getppid()) abort();
    return peer.pid;
}

// The calls of an inner loop return while the worker stands still.
static void stopped() {
    static volatile int pid = worker(), waited;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    REPEAT step<<<1, 1, 0, first>>>(value + 1, n);
    MUST(cudaStreamEndCapture(first, &graph));
    MUST(cudaGraphInstantiate(&exec, graph));
    signal(SIGALRM, [](int) { waited = 1, kill(pid, SIGCONT); });
    for (int n = 0, number; n < 50; n++) {
        if (n == 3) kill(pid, SIGSTOP), alarm(20);
        cudaStreamCaptureStatus status;
        cudaLaunchConfig_t config = {dim3(1 + n), 1, 0, first};
        MUST(cudaSetDevice(0) || cudaGetDevice(&number) || cudaStreamIsCapturing(first, &status));
        MUST(cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 0) || number != 32);
        MUST(cudaMemsetAsync(value + 10 + n, 1, 4, first));
        step<<<1, 1, 0, first>>>(value + 10 + n, n);
        MUST(cudaLaunchKernelEx(&config, count, 1, value, Odd{}, 0));
        MUST(cudaGraphLaunch(exec, first) || cudaEventRecord(event, first) || cudaStreamWaitEvent(apart, event));
        MUST(cudaMemcpyAsync(pinned + n, value + 10 + n, 4, cudaMemcpyDeviceToHost, apart) || cudaGetLastError());
    }
    kill(pid, SIGCONT), alarm(0);
    SHOW(waited);
    SHOW(fetched());
    SHOW(pinned[49] - 0x01010101 * 31);
}

// What waits in a stream is bounded, however many nodes each launch has.
static void far_ahead() {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    for (int n = 0; n < 200; n++) MUST(cudaMemsetAsync(value, 0, 4, first));
    MUST(cudaStreamEndCapture(first, &graph) || cudaGraphInstantiate(&exec, graph));
    volatile unsigned *flag = pinned, launched = 0;
    *flag = 0;
    wait_for<<<1, 1, 0, first>>>(flag, 1);
    std::thread release([&] {
        while (launched < 2) usleep(1000);
        usleep(100000), SHOW(launched < 30), *flag = 1;
    });
    for (; launched < 100; launched = launched + 1) MUST(cudaGraphLaunch(exec, first));
    release.join();
}

// A copy from the host to the host is done when its call returns, also behind work that takes a while.
static void within_the_host() {
    volatile unsigned *words = pinned;
    for (cudaMemcpyKind kind : {cudaMemcpyHostToHost, cudaMemcpyDefault}) {
        REPEAT MUST(cudaMemcpyAsync(pinned + 2, pinned + 1, 4, kind, first));
        REPEAT MUST(cudaMemcpyAsync(pinned + 2, value, 4, cudaMemcpyDefault, first));
        MUST(cudaStreamSynchronize(first));
        unsigned pageable = 7;
        for (unsigned *source : {pinned + 1, &pageable}) {
            words[0] = words[2] = 0, words[1] = 5;
            wait_for<<<1, 1, 0, first>>>(words, 1);
            std::thread release([&] { usleep(30000), words[0] = 1; });
            MUST(cudaMemcpyAsync(pinned + 2, source, 4, kind, first));
            SHOW(words[2]);
            release.join();
            MUST(cudaStreamSynchronize(first));
        }
    }
}

// An executable graph follows its earlier launches, in whichever stream they were.
static void one_graph_in_two_streams() {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    step<<<1, 1, 0, first>>>(value, 1);
    MUST(cudaStreamEndCapture(first, &graph) || cudaGraphInstantiate(&exec, graph));
    for (cudaStream_t stream : {apart, first}) REPEAT MUST(cudaGraphLaunch(exec, stream));
    MUST(cudaDeviceSynchronize());
    volatile unsigned *flag = pinned;
    *flag = 0;
    wait_for<<<1, 1, 0, first>>>(flag, 1);
    MUST(cudaGraphLaunch(exec, first) || cudaGraphLaunch(exec, apart));
    usleep(30000);
    ASK(cudaStreamQuery(apart));
    *flag = 1;
    SHOW(fetched());
}

// Setting no context pops one, also where the next is the same.
static void popping() {
    CUcontext primary, current;
    MUST(cuCtxGetCurrent(&primary));
    REPEAT MUST(cuCtxPushCurrent(primary));
    for (int n = 0; n <= 20; n++) MUST(cuCtxSetCurrent(NULL));
    MUST(cuCtxGetCurrent(&current) || cuCtxSetCurrent(primary));
    SHOW(current == NULL);
}

// Until a wait tells of the fault, another stream's work is done, even if the message has to wait.
static void beside_a_fault() {
    for (int n = 0; n < 10; n++) insist<<<1, 1>>>(n), step<<<1, 1, 0, apart>>>(pinned, 1);
    MUST(cudaDeviceSynchronize());
    std::thread writer([] { flockfile(stderr), usleep(100000), funlockfile(stderr); });
    insist<<<1, 1>>>(10);
    int lost = 0;
    for (int n = 0; n < 100000; n++) {
        *pinned = 0;
        step<<<1, 1, 0, apart>>>(pinned, 1);
        if (cudaStreamSynchronize(apart)) break;
        lost += *pinned != 1;
    }
    writer.join();
    SHOW(lost);
    ASK(cudaGetLastError());
}

// What CUDA's manuals promise, and an H100 does.
static void promised() { within_the_host(), one_graph_in_two_streams(), popping(), beside_a_fault(); }

// NVIDIA's driver may crash on these.
static void stale() {
    cudaLibrary_t library;
    cudaKernel_t kernel;
    const char *text = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }";
    MUST(cudaLibraryLoadData(&library, text, NULL, NULL, 0, NULL, NULL, 0) || cudaLibraryGetKernel(&kernel, library, "empty"));
    auto launch = [&] { return cudaLaunchKernel((void *)kernel, 1, 1, NULL, 0, second); };
    auto in_first = [] { return step<<<1, 1, 0, first>>>(value, 1), cudaGetLastError(); };
    REPEAT MUST(launch() || in_first() || cudaEventRecord(event, second));
    if (!fork()) ASK(in_first()), _exit(0);
    wait(NULL);
    MUST(cudaStreamDestroy(first));
    ASK(in_first());
    MUST(cudaEventDestroy(event));
    ASK(cudaEventRecord(event, second));
    MUST(cudaLibraryUnload(library));
    ASK(launch());
}

static void killed() {
    REPEAT step<<<1, 1>>>(value, n);
    kill(worker(), SIGKILL);
    while (!cudaPeekAtLastError()) step<<<1, 1>>>(value, 1);
    ASK(cudaGetLastError());
    ASK(cudaMemsetAsync(value, 0, 4));
}

// Two ranges share a page, which the second still needs when the first is gone.
static void registered() {
    unsigned *words = (unsigned *)calloc(3000, 4);
    MUST(cudaHostRegister(words, 6000, 0) || cudaHostRegister(words + 1500, 6000, 0));
    step<<<1, 1>>>(words + 1499, 5), step<<<1, 1>>>(words + 1500, 6);
    MUST(cudaHostUnregister(words));
    step<<<1, 1>>>(words + 1500, 7);
    MUST(cudaHostUnregister(words + 1500));
    SHOW(words[1499]);
    SHOW(words[1500]);
}

int main(int given, char **arguments) {
    line_buffered();
    MUST(cudaMalloc(&value, 4096));
    MUST(cudaMemset(value, 0, 4096));
    MUST(cudaMallocHost(&pinned, 4096));
    MUST(cudaStreamCreate(&first));
    MUST(cudaStreamCreate(&second));
    MUST(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));
    MUST(cudaEventCreate(&event));
#define SCENE(name) if (given > 1 && !strcmp(arguments[1], #name)) return name(), 0
    SCENE(stopped); SCENE(far_ahead); SCENE(promised); SCENE(stale); SCENE(killed); SCENE(registered);
    launches(), transfers(), pool(), order(), waiting_for_the_host(), graphs(), textures(), contexts(), fault();
}
