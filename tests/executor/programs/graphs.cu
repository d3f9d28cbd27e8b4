// Graphs: captured, built, updated, and what capture forbids.
#include <thread>

#include "answers.h"

__global__ void step(int *value, int scale, int add) { *value = *value * scale + add; }

static int *value;
static cudaStream_t first, second;

static int fetched() {
    int got;
    MUST(cudaDeviceSynchronize());
    MUST(cudaMemcpy(&got, value, 4, cudaMemcpyDeviceToHost));
    return got;
}

static void captured() {
    cudaGraph_t graph, again;
    cudaGraphExec_t exec;
    cudaEvent_t fork, join;
    cudaStreamCaptureStatus status;
    cudaGraphExecUpdateResultInfo info;
    size_t count;
    int *pinned;
    MUST(cudaMallocHost(&pinned, 4));
    MUST(cudaEventCreate(&fork));
    MUST(cudaEventCreate(&join));
    for (int pass = 0; pass < 2; pass++) {
        ASK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
        step<<<1, 1, 0, first>>>(value, 2, 1 + pass);
        MUST(cudaEventRecord(fork, first));
        MUST(cudaStreamWaitEvent(second, fork));
        ASK(cudaStreamIsCapturing(second, &status)), SHOW(status);
        MUST(cudaMemsetAsync(value + 1, 1, 4, first));
        step<<<1, 1, 0, second>>>(value, 3, 0);
        MUST(cudaEventRecord(join, second));
        MUST(cudaStreamWaitEvent(first, join));
        MUST(cudaMemcpyAsync(pinned, value, 4, cudaMemcpyDeviceToHost, first));
        MUST(cudaLaunchHostFunc(first, [](void *p) { printf("host node sees %d\n", *(int *)p); }, pinned));
        ASK(cudaStreamEndCapture(first, pass ? &again : &graph));
    }
    ASK(cudaStreamIsCapturing(second, &status)), SHOW(status);
    ASK(cudaGraphGetNodes(graph, NULL, &count)), SHOW(count);
    ASK(cudaGraphGetEdges(graph, NULL, NULL, NULL, &count)), SHOW(count);
    ASK(cudaGraphGetRootNodes(graph, NULL, &count)), SHOW(count);
    cudaGraphNode_t nodes[8];
    cudaGraphNodeType type;
    count = 8;
    ASK(cudaGraphGetNodes(graph, nodes, &count)), SHOW(count), SHOW(nodes[7]);
    for (size_t i = 0; i < count; i++) ASK(cudaGraphNodeGetType(nodes[i], &type)), SHOW(type);
    cudaKernelNodeParams kernel;
    ASK(cudaGraphKernelNodeGetParams(nodes[0], &kernel)), SHOW(kernel.func == step), SHOW(*(int *)kernel.kernelParams[1]);
    ASK(cudaGraphKernelNodeGetParams(nodes[1], &kernel));
    ASK(cudaGraphInstantiate(&exec, graph));
    ASK(cudaGraphDestroy(graph));
    SHOW(fetched());
    for (int i = 0; i < 2; i++) MUST(cudaGraphLaunch(exec, first));
    SHOW(fetched());
    ASK(cudaGraphExecUpdate(exec, again, &info)), SHOW(info.result);
    MUST(cudaGraphLaunch(exec, first));
    SHOW(fetched());
    MUST(cudaGraphAddEmptyNode(nodes, again, NULL, 0));
    ASK(cudaGraphExecUpdate(exec, again, &info)), SHOW(info.result);
    ASK(cudaGraphExecDestroy(exec));
}

static void built() {
    cudaGraph_t graph, outer, clone;
    cudaGraphExec_t exec;
    cudaGraphNode_t fill, kernel, copy, child, found;
    int scale = 5, add = 2, got = 0;
    size_t count;
    void *args[] = {&value, &scale, &add};
    cudaKernelNodeParams launch = {(void *)step, dim3(1), dim3(1), 0, args, NULL};
    cudaMemsetParams pattern = {value, 0, 9, 4, 1, 1};
    ASK(cudaGraphCreate(&graph, 1));
    ASK(cudaGraphCreate(&graph, 0));
    ASK(cudaGraphAddKernelNode(&kernel, graph, NULL, 0, &launch));
    ASK(cudaGraphAddMemsetNode(&fill, graph, NULL, 0, &pattern));
    ASK(cudaGraphAddMemcpyNode1D(&copy, graph, &kernel, 1, &got, value, 4, cudaMemcpyDeviceToHost));
    ASK(cudaGraphAddDependencies(graph, &fill, &kernel, NULL, 1));
    ASK(cudaGraphAddDependencies(graph, &fill, &kernel, NULL, 1));
    ASK(cudaGraphNodeGetDependentNodes(fill, NULL, NULL, &count)), SHOW(count);
    ASK(cudaGraphAddDependencies(graph, &copy, &fill, NULL, 1));
    ASK(cudaGraphInstantiate(&exec, graph));
    ASK(cudaGraphRemoveDependencies(graph, &copy, &fill, NULL, 1));
    ASK(cudaGraphInstantiate(&exec, graph));
    ASK(cudaGraphLaunch(exec, 0)), SHOW(fetched()), SHOW(got);
    scale = 7;
    ASK(cudaGraphExecKernelNodeSetParams(exec, kernel, &launch));
    ASK(cudaGraphLaunch(exec, 0)), SHOW(fetched());
    ASK(cudaGraphNodeSetEnabled(exec, fill, 0));
    ASK(cudaGraphLaunch(exec, 0)), SHOW(fetched());
    ASK(cudaGraphClone(&clone, graph));
    ASK(cudaGraphNodeFindInClone(&found, fill, clone));
    ASK(cudaGraphDestroyNode(found));
    MUST(cudaGraphCreate(&outer, 0));
    ASK(cudaGraphAddEmptyNode(&found, outer, &kernel, 1));
    ASK(cudaGraphAddChildGraphNode(&child, outer, NULL, 0, clone));
    cudaGraphNodeParams general = {cudaGraphNodeTypeKernel};
    general.kernel.func = (void *)step, general.kernel.gridDim = general.kernel.blockDim = dim3(1);
    general.kernel.kernelParams = args;
    ASK(cudaGraphAddNode(&kernel, outer, &child, NULL, 1, &general));
    ASK(cudaGraphInstantiate(&exec, outer));
    ASK(cudaGraphLaunch(exec, 0)), SHOW(fetched());
}

static void allocating() {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    int *scratch;
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    ASK(cudaMallocAsync(&scratch, 4, first));
    MUST(cudaMemsetAsync(scratch, 0, 4, first));
    step<<<1, 1, 0, first>>>(scratch, 0, 123);
    MUST(cudaMemcpyAsync(value, scratch, 4, cudaMemcpyDeviceToDevice, first));
    ASK(cudaFreeAsync(scratch, first));
    MUST(cudaStreamEndCapture(first, &graph));
    MUST(cudaGraphInstantiate(&exec, graph));
    for (int i = 0; i < 2; i++) ASK(cudaGraphLaunch(exec, first)), SHOW(fetched());
}

static void forbidden() {
    cudaGraph_t graph;
    cudaStreamCaptureStatus status;
    cudaEvent_t event;
    void *p;
    MUST(cudaEventCreate(&event));
    ASK(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    ASK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    ASK(cudaStreamSynchronize(first));
    ASK(cudaStreamIsCapturing(first, &status)), SHOW(status);
    ASK(cudaMemsetAsync(value, 0, 4, first));
    ASK(cudaStreamEndCapture(first, &graph)), SHOW(graph);
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    ASK(cudaMalloc(&p, 4));
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed));
    ASK(cudaMalloc(&p, 4));
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    ASK(cudaStreamIsCapturing(0, &status));
    ASK(cudaMemsetAsync(value, 0, 4, 0));
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    ASK(cudaDeviceSynchronize());
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    MUST(cudaEventRecord(event, first));
    MUST(cudaStreamWaitEvent(second, event));
    MUST(cudaMemsetAsync(value, 0, 4, second));
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    MUST(cudaEventRecord(event, first));
    MUST(cudaStreamWaitEvent(second, event));
    ASK(cudaStreamEndCapture(second, &graph));
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    std::thread([&] { ASK(cudaStreamEndCapture(first, &graph)); }).join();
    ASK(cudaStreamEndCapture(first, &graph));
    MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    MUST(cudaEventRecord(event, first));
    ASK(cudaEventQuery(event));
    ASK(cudaStreamEndCapture(first, &graph));
    SHOW(fetched());
}

int main() {
    line_buffered();
    MUST(cudaMalloc(&value, 8));
    MUST(cudaMemset(value, 0, 8));
    MUST(cudaStreamCreate(&first));
    MUST(cudaStreamCreate(&second));
    captured();
    built();
    allocating();
    forbidden();
}
