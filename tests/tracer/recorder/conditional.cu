// A graph with a loop that holds a switch, an if with an else, and a batch of stream memory operations.
#include "../../programs/driver.h"

const unsigned N = 256;

__global__ void count_down(unsigned *left, cudaGraphConditionalHandle again, cudaGraphConditionalHandle which) {
    cudaGraphSetConditional(again, --*left > 0);
    cudaGraphSetConditional(which, *left);
}

template <class... Arguments>
static cudaGraphNode_t add_kernel(cudaGraph_t graph, unsigned threads, void (*kernel)(Arguments...),
                                  Arguments... arguments) {
    void *parameters[] = {&arguments...};
    cudaKernelNodeParams launch = {(void *)kernel, 1, threads, 0, parameters};
    cudaGraphNode_t node;
    CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
    return node;
}

// It runs after `*last`, if there is one, and becomes the last. Gives its bodies.
static cudaGraph_t *add_conditional(cudaGraph_t graph, cudaGraphNode_t *last, cudaGraphConditionalHandle handle,
                                    cudaGraphConditionalNodeType type, unsigned size) {
    cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
    node.conditional = {handle, type, size};
    cudaGraphNode_t after = *last;
    CHECK(cudaGraphAddNode(last, graph, after ? &after : nullptr, nullptr, after != nullptr, &node));
    return node.conditional.phGraph_out;
}

int main() {
    unsigned *data = counting(N), *left = counting(32, 3);
    cudaGraph_t graph;
    cudaGraphConditionalHandle again, which, never;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
    CHECK(cudaGraphConditionalHandleCreate(&never, graph, 0, cudaGraphCondAssignDefault));
    cudaGraphNode_t last = nullptr;
    cudaGraph_t loop = *add_conditional(graph, &last, again, cudaGraphCondTypeWhile, 1);
    CHECK(cudaGraphConditionalHandleCreate(&which, loop));
    cudaGraphNode_t inner = add_kernel(loop, 1, count_down, left, again, which);
    cudaGraph_t *cases = add_conditional(loop, &inner, which, cudaGraphCondTypeSwitch, 2);
    add_kernel(cases[0], N, affine, data, 2u, 0u);
    add_kernel(cases[1], N, affine, data, 1u, 5u);
    cudaGraph_t *branches = add_conditional(graph, &last, never, cudaGraphCondTypeIf, 2);
    add_kernel(branches[0], N, affine, data, 0u, 0u);
    add_kernel(branches[1], N, affine, data, 3u, 0u);

    CUstreamBatchMemOpParams write = {};
    write.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, (CUdeviceptr)left, {2}};
    CUDA_BATCH_MEM_OP_NODE_PARAMS batch = {nullptr, 1, &write};
    DRIVER(cuCtxGetCurrent, &batch.ctx);
    DRIVER(cuGraphAddBatchMemOpNode, &inner, graph, &last, 1, &batch);

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    size_t nodes;
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    EXPECT(nodes == 3);
    for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(executable, 0));
    verify("data", data, N, [](unsigned i) { return 6 * (6 * (i + 5) + 5); });
}
