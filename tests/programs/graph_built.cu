// A graph built last node first, with a fill, a child and a host node; then a node is changed and disabled.
// launches: 5
#include "common.h"

const unsigned N = 128;

static cudaKernelNodeParams kernel(unsigned *data, unsigned factor, unsigned term) {
    static unsigned *pointer, numbers[2];
    static void *arguments[] = {&pointer, &numbers[0], &numbers[1]};
    pointer = data, numbers[0] = factor, numbers[1] = term;
    return {(void *)affine, dim3(N / 64), dim3(64), 0, arguments};
}

int main() {
    unsigned *data = device_array<unsigned>(N), visits = 0;
    cudaGraph_t graph, child;
    cudaGraphNode_t host, last, inner, middle, fill;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphCreate(&child, 0));
    cudaHostNodeParams count = {[](void *visits) { ++*(unsigned *)visits; }, &visits};
    CHECK(cudaGraphAddHostNode(&host, graph, nullptr, 0, &count));
    cudaKernelNodeParams launch = kernel(data, 1, 7);
    CHECK(cudaGraphAddKernelNode(&last, graph, nullptr, 0, &launch));
    launch = kernel(data, 10, 0);
    CHECK(cudaGraphAddKernelNode(&inner, child, nullptr, 0, &launch));
    CHECK(cudaGraphAddChildGraphNode(&middle, graph, nullptr, 0, child));
    cudaMemsetParams threes = {data, 0, 3, 4, N, 1};
    CHECK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &threes));
    cudaGraphNode_t order[] = {fill, middle, last, host};
    CHECK(cudaGraphAddDependencies(graph, order, order + 1, nullptr, 3));

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, 0));
    verify("built", data, N, [](unsigned) { return 37; });
    launch = kernel(data, 2, 1);
    CHECK(cudaGraphExecKernelNodeSetParams(executable, last, &launch));
    CHECK(cudaGraphLaunch(executable, 0));
    verify("changed", data, N, [](unsigned) { return 61; });
    CHECK(cudaGraphNodeSetEnabled(executable, last, 0));
    CHECK(cudaGraphLaunch(executable, 0));
    verify("disabled", data, N, [](unsigned) { return 30; });
    EXPECT(visits == 3);
}
