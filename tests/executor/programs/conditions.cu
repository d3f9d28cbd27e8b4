// Conditional graph nodes.
#include "answers.h"

typedef cudaGraphConditionalHandle Handle;
__managed__ unsigned trail, left;

__global__ void mark(unsigned digit) { trail = trail * 10 + digit; }
__global__ void set(Handle handle, unsigned value) { cudaGraphSetConditional(handle, value); }
__global__ void count_down(Handle again, Handle which) {
    cudaGraphSetConditional(again, --left > 0);
    cudaGraphSetConditional(which, left);
}

template <class... Arguments>
static cudaGraphNode_t add(cudaGraph_t graph, cudaGraphNode_t after, void (*kernel)(Arguments...), Arguments... arguments) {
    void *parameters[] = {&arguments...};
    cudaKernelNodeParams launch = {(void *)kernel, 1, 1, 0, parameters};
    cudaGraphNode_t node;
    MUST(cudaGraphAddKernelNode(&node, graph, &after, after != nullptr, &launch));
    return node;
}

static cudaGraph_t *bodies;
static cudaGraphNode_t node;

static cudaError_t branch(cudaGraph_t graph, cudaGraphNode_t after, Handle handle, cudaGraphConditionalNodeType type, unsigned size) {
    cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
    params.conditional = {handle, type, size};
    cudaError_t status = cudaGraphAddNode(&node, graph, &after, nullptr, after != nullptr, &params);
    bodies = params.conditional.phGraph_out;
    return status;
}

static cudaGraph_t empty() {
    cudaGraph_t graph;
    MUST(cudaGraphCreate(&graph, 0));
    return graph;
}

static Handle handle_in(cudaGraph_t graph, unsigned value = 0, unsigned flags = 0) {
    Handle handle;
    MUST(cudaGraphConditionalHandleCreate(&handle, graph, value, flags));
    return handle;
}

static void launch(const char *what, cudaGraphExec_t executable) {
    for (int i = 0; i < 2; i++) {
        trail = 0, left = 4;
        MUST(cudaGraphLaunch(executable, 0));
        MUST(cudaDeviceSynchronize());
        printf("%s: %u\n", what, trail);
    }
}

static void run(const char *what, cudaGraph_t graph) {
    cudaGraphExec_t executable;
    MUST(cudaGraphInstantiate(&executable, graph));
    MUST(cudaGraphDestroy(graph));
    launch(what, executable);
    MUST(cudaGraphExecDestroy(executable));
}

static void choose(const char *what, cudaGraphConditionalNodeType type, unsigned size, unsigned value) {
    cudaGraph_t graph = empty();
    Handle handle = handle_in(graph);
    MUST(branch(graph, add(graph, nullptr, set, handle, value), handle, type, size));
    for (unsigned i = 0; i < size; i++) add(bodies[i], nullptr, mark, i + 1);
    add(graph, node, mark, 9u);
    run(what, graph);
}

static void nested() {
    cudaGraph_t graph = empty();
    Handle again = handle_in(graph, 1, cudaGraphCondAssignDefault);
    MUST(branch(graph, nullptr, again, cudaGraphCondTypeWhile, 1));
    cudaGraph_t loop = bodies[0];
    add(graph, node, mark, 9u);
    Handle which = handle_in(loop);
    MUST(branch(loop, add(loop, nullptr, count_down, again, which), which, cudaGraphCondTypeSwitch, 3));
    for (unsigned i = 0; i < 3; i++) add(bodies[i], nullptr, mark, i + 1);
    run("a switch in a loop", graph);
}

// Whether a default comes back at each launch, and at each turn of a loop around its node.
static void defaults() {
    cudaGraph_t graph = empty();
    Handle again = handle_in(graph, 1, cudaGraphCondAssignDefault);
    MUST(branch(graph, nullptr, again, cudaGraphCondTypeWhile, 1));
    cudaGraph_t loop = bodies[0];
    Handle inner = handle_in(loop, 7, cudaGraphCondAssignDefault);
    MUST(branch(loop, nullptr, inner, cudaGraphCondTypeIf, 2));
    for (unsigned i = 0; i < 2; i++) add(bodies[i], nullptr, mark, i + 1);
    add(loop, add(loop, node, count_down, again, inner), set, inner, 0u);
    run("a default in a loop", graph);
}

static void captured() {
    cudaStream_t stream;
    cudaGraph_t graph = empty(), same;
    MUST(cudaStreamCreate(&stream));
    Handle handle = handle_in(graph, 1, cudaGraphCondAssignDefault);
    MUST(branch(graph, nullptr, handle, cudaGraphCondTypeWhile, 1));
    MUST(cudaStreamBeginCaptureToGraph(stream, bodies[0], nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed));
    mark<<<1, 1, 0, stream>>>(3);
    MUST(cudaMemsetAsync(&left, 0, 4, stream));
    set<<<1, 1, 0, stream>>>(handle, 0);
    MUST(cudaStreamEndCapture(stream, &same));
    SHOW(same == bodies[0]);
    run("a captured body", graph);
}

static void updated() {
    cudaGraph_t graph = empty();
    cudaGraphExec_t executable, second;
    cudaGraphExecUpdateResultInfo result;
    MUST(branch(graph, nullptr, handle_in(graph, 1, cudaGraphCondAssignDefault), cudaGraphCondTypeIf, 1));
    cudaGraphNode_t inner = add(bodies[0], nullptr, mark, 1u);
    MUST(cudaGraphInstantiate(&executable, graph));
    ASK(cudaGraphInstantiate(&second, graph));
    unsigned digit = 2;
    void *parameters[] = {&digit};
    cudaKernelNodeParams params = {(void *)mark, 1, 1, 0, parameters};
    ASK(cudaGraphKernelNodeSetParams(inner, &params));
    launch("before the update", executable);
    ASK(cudaGraphExecUpdate(executable, graph, &result));
    launch("after it", executable);
    digit = 3;
    ASK(cudaGraphExecKernelNodeSetParams(executable, inner, &params));
    launch("with a node changed", executable);
}

static void mistakes() {
    cudaGraph_t graph = empty(), other = empty(), clone;
    cudaGraphExec_t executable;
    cudaGraphNodeType type;
    Handle handle = handle_in(graph);
    ASK(cudaGraphInstantiate(&executable, graph));
    ASK(cudaGraphConditionalHandleCreate(&handle, other, 0, 2));
    ASK(branch(graph, nullptr, 0, cudaGraphCondTypeIf, 1));
    ASK(branch(graph, nullptr, handle, cudaGraphCondTypeIf, 0));
    ASK(branch(graph, nullptr, handle, cudaGraphCondTypeIf, 3));
    ASK(branch(graph, nullptr, handle, cudaGraphCondTypeWhile, 2));
    ASK(branch(graph, nullptr, handle, (cudaGraphConditionalNodeType)7, 1));
    ASK(branch(graph, nullptr, handle, cudaGraphCondTypeIf, 1));
    ASK(cudaGraphNodeGetType(node, &type));
    SHOW(type);
    ASK(branch(graph, nullptr, handle, cudaGraphCondTypeIf, 1));
    ASK(cudaGraphClone(&clone, graph));
    ASK(cudaGraphAddChildGraphNode(&node, other, nullptr, 0, graph));
    graph = empty();
    MUST(branch(graph, nullptr, handle_in(graph), cudaGraphCondTypeIf, 1));
    cudaHostNodeParams host = {[](void *) {}};
    ASK(cudaGraphAddHostNode(&node, bodies[0], nullptr, 0, &host));
    ASK(cudaGraphInstantiate(&executable, graph));
}

int main() {
    line_buffered();
    choose("if", cudaGraphCondTypeIf, 1, 5);
    choose("if not", cudaGraphCondTypeIf, 1, 0);
    choose("then", cudaGraphCondTypeIf, 2, 2);
    choose("else", cudaGraphCondTypeIf, 2, 0);
    choose("case", cudaGraphCondTypeSwitch, 3, 2);
    choose("no case", cudaGraphCondTypeSwitch, 3, 3);
    choose("no turn", cudaGraphCondTypeWhile, 1, 0);
    nested();
    defaults();
    captured();
    updated();
    mistakes();
}
