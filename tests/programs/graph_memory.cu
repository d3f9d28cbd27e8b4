// Graphs that allocate and free: within one graph, across two, and after an update.
// launches: 9
#include "common.h"

const unsigned N = 256;
static cudaStream_t stream;

static cudaGraph_t with_scratch(unsigned *data, unsigned term) {
    cudaGraph_t graph;
    unsigned *scratch;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&scratch, 4 * N, stream));
    CHECK(cudaMemcpyAsync(scratch, data, 4 * N, cudaMemcpyDeviceToDevice, stream));
    affine<<<N / 64, 64, 0, stream>>>(scratch, 2, 0);
    affine<<<N / 64, 64, 0, stream>>>(scratch, 1, term);
    CHECK(cudaMemcpyAsync(data, scratch, 4 * N, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaFreeAsync(scratch, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static cudaGraphExec_t end_capture() {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    return executable;
}

int main() {
    unsigned *data = counting(N), *kept;
    CHECK(cudaStreamCreate(&stream));
    cudaGraph_t graph = with_scratch(data, 1);
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    size_t nodes;
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    EXPECT(nodes == 6);
    for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(executable, stream));
    verify("twice", data, N, [](unsigned i) { return 4 * i + 3; });

    cudaGraphExecUpdateResultInfo result;
    CHECK(cudaGraphExecUpdate(executable, with_scratch(data, 50), &result));
    CHECK(cudaGraphLaunch(executable, stream));
    verify("updated", data, N, [](unsigned i) { return 8 * i + 56; });

    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&kept, 4 * N, stream));
    CHECK(cudaMemsetAsync(kept, 0, 4 * N, stream));
    affine<<<N / 64, 64, 0, stream>>>(kept, 1, 7);
    cudaGraphExec_t allocating = end_capture();
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    affine<<<N / 64, 64, 0, stream>>>(kept, 3, 0);
    CHECK(cudaMemcpyAsync(data, kept, 4 * N, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaFreeAsync(kept, stream));
    cudaGraphExec_t freeing = end_capture();
    CHECK(cudaGraphLaunch(allocating, stream));
    affine<<<N / 64, 64, 0, stream>>>(kept, 1, 1);
    CHECK(cudaGraphLaunch(freeing, stream));
    verify("kept", data, N, [](unsigned i) { return 24; });
}
