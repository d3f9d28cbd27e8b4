// Host threads with default streams of their own, and what graphs keep alive.
// It is built with -rdc=true and --default-stream=per-thread.
#include <atomic>
#include <thread>
#include <unistd.h>

#include "answers.h"

typedef int (*Operation)(int);
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ Operation chosen = twice;
__device__ int base = 40;
__device__ int *to_base = &base;

__global__ void add(int *sum, int n) { atomicAdd(sum, n); }
__global__ void apply(Operation operation, int *out) { *out = operation(*to_base); }

static void summing() {
    int sums[4], *shared;
    std::thread threads[4];
    MUST(cudaMallocManaged(&shared, 4));
    *shared = 0;
    for (int t = 0; t < 4; t++)
        threads[t] = std::thread([&, t] {
            int *own;
            MUST(cudaMallocAsync(&own, 4, 0));
            MUST(cudaMemsetAsync(own, 0, 4));
            for (int i = 1; i <= 50; i++) add<<<1, 2>>>(own, i * (t + 1)), add<<<1, 1>>>(shared, 1);
            MUST(cudaMemcpy(sums + t, own, 4, cudaMemcpyDeviceToHost));
            MUST(cudaFreeAsync(own, 0));
        });
    for (int t = 0; t < 4; t++) threads[t].join(), SHOW(sums[t]);
    MUST(cudaDeviceSynchronize());
    SHOW(*shared);
}

static void ordering() {
    static std::atomic<int> open;
    cudaStream_t blocking, apart;
    int *value, word = 5, got = 0;
    MUST(cudaMalloc(&value, 4));
    MUST(cudaStreamCreate(&blocking));
    MUST(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));
    MUST(cudaLaunchHostFunc(blocking, [](void *) { for (int i = 0; i < 20000 && !open; i++) usleep(1000); }, NULL));
    ASK(cudaMemcpyAsync(value, &word, 4, cudaMemcpyHostToDevice, blocking));
    word = 6;
    ASK(cudaStreamQuery(0));
    ASK(cudaStreamQuery(cudaStreamLegacy));
    MUST(cudaMemsetAsync(value, 1, 1, cudaStreamLegacy));
    ASK(cudaStreamQuery(0));
    ASK(cudaStreamQuery(apart));
    add<<<1, 1>>>(value, 100);
    ASK(cudaStreamDestroy(blocking));
    open = 1;
    ASK(cudaMemcpy(&got, value, 4, cudaMemcpyDeviceToHost)), SHOW(got);

    Operation operation;
    ASK(cudaMemcpyFromSymbol(&operation, chosen, sizeof operation));
    apply<<<1, 1>>>(operation, value);
    ASK(cudaMemcpy(&got, value, 4, cudaMemcpyDeviceToHost)), SHOW(got);
}

static void keeping() {
    static std::atomic<int> destroyed;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaUserObject_t object;
    cudaStreamCaptureStatus status;
    const cudaGraphNode_t *frontier;
    cudaGraphNodeType type;
    size_t count;
    int *kept, got;
    ASK(cudaStreamBeginCapture(0, cudaStreamCaptureModeThreadLocal));
    MUST(cudaMallocAsync(&kept, 4, 0));
    MUST(cudaMemsetAsync(kept, 2, 4));
    ASK(cudaStreamGetCaptureInfo(0, &status, NULL, &graph, &frontier, NULL, &count)), SHOW(status), SHOW(count);
    ASK(cudaGraphNodeGetType(frontier[0], &type)), SHOW(type);
    std::thread([] { void *p; ASK(cudaMalloc(&p, 4)); }).join();
    ASK(cudaUserObjectCreate(&object, &destroyed, [](void *) { destroyed++; }, 1, cudaUserObjectNoDestructorSync));
    ASK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    ASK(cudaStreamEndCapture(0, &graph));
    MUST(cudaGraphInstantiate(&exec, graph));
    MUST(cudaGraphDestroy(graph));
    MUST(cudaGraphLaunch(exec, 0));
    MUST(cudaDeviceSynchronize());
    SHOW(destroyed);
    MUST(cudaGraphExecDestroy(exec));
    for (int i = 0; i < 20000 && !destroyed; i++) usleep(1000);
    SHOW(destroyed);
    ASK(cudaMemcpy(&got, kept, 4, cudaMemcpyDeviceToHost)), SHOW(got);
    ASK(cudaFree(kept));
}

int main() {
    line_buffered();
    summing();
    ordering();
    keeping();
}
