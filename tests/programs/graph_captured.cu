// A graph captured from two streams, while a third goes on working; launched twice, then updated whole.
// launches: 10
#include "common.h"

const unsigned N = 256;
static cudaStream_t main_line, side, aside;

static cudaGraph_t capture(unsigned *data, unsigned *copy, unsigned term, unsigned *other) {
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    CHECK(cudaEventCreate(&fork));
    CHECK(cudaEventCreate(&join));
    CHECK(cudaStreamBeginCapture(main_line, cudaStreamCaptureModeGlobal));
    affine<<<N / 64, 64, 0, main_line>>>(data, 2, 0);
    CHECK(cudaEventRecord(fork, main_line));
    CHECK(cudaStreamWaitEvent(side, fork));
    if (other) affine<<<N / 64, 64, 0, aside>>>(other, 5, 0);
    affine<<<N / 128, 64, 0, main_line>>>(data, 1, term);
    affine<<<N / 128, 64, 0, side>>>(data + N / 2, 1, term);
    CHECK(cudaEventRecord(join, side));
    CHECK(cudaStreamWaitEvent(main_line, join));
    CHECK(cudaMemcpyAsync(copy, data, 4 * N, cudaMemcpyDeviceToDevice, main_line));
    CHECK(cudaStreamEndCapture(main_line, &graph));
    return graph;
}

int main() {
    unsigned *data = counting(N), *copy = device_array<unsigned>(N), *other = counting(N);
    CHECK(cudaDeviceSynchronize());
    for (cudaStream_t *stream : {&main_line, &side, &aside})
        CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    cudaGraphExec_t executable;
    cudaGraph_t graph = capture(data, copy, 1, other);
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(executable, main_line));
    verify("twice", copy, N, [](unsigned i) { return 4 * i + 3; });
    cudaGraphExecUpdateResultInfo result;
    CHECK(cudaGraphExecUpdate(executable, capture(data, copy, 50, nullptr), &result));
    CHECK(cudaGraphLaunch(executable, main_line));
    verify("updated", copy, N, [](unsigned i) { return 8 * i + 56; });
    verify("aside", other, N, [](unsigned i) { return 5 * i; });
}
