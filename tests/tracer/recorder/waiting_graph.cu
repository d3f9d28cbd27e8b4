// A graph with memory nodes, whose second kernel waits for what the host does once the launch has returned.
#include "../../programs/common.h"

const unsigned N = 256;

__global__ void await(volatile unsigned *flag) {
    while (!*flag) {
    }
}

int main() {
    unsigned *data = counting(N), *flag, *scratch;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaMallocHost(&flag, 4));
    *flag = 0;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&scratch, 4 * N, stream));
    affine<<<1, N, 0, stream>>>(data, 2, 0);
    await<<<1, 1, 0, stream>>>(flag);
    affine<<<1, N, 0, stream>>>(data, 1, 1);
    CHECK(cudaFreeAsync(scratch, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, stream));
    *flag = 1;
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphLaunch(executable, stream));
    verify("data", data, N, [](unsigned i) { return 4 * i + 3; });
}
