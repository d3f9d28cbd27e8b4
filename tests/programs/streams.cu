// Threads on their own default streams, streams joined by an event, a host function, and each GPU in turn.
// launches: 19
// nvcc: --default-stream per-thread
#include <pthread.h>
#include <unistd.h>

#include "common.h"

const unsigned N = 512;

static void *work(void *data) {
    for (int i = 0; i < 4; i++) affine<<<N / 128, 128>>>((unsigned *)data, 2, 1);
    CHECK(cudaStreamSynchronize(0));
    return nullptr;
}

static void fill_late(void *data) {
    usleep(20000);
    for (unsigned i = 0; i < N; i++) ((unsigned *)data)[i] = 3 * i;
}

int main() {
    int devices;
    CHECK(cudaGetDeviceCount(&devices));
    unsigned *data = counting(4 * N), *pinned;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], nullptr, work, data + i * N);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], nullptr);
    verify("threads", data, 4 * N, [](unsigned i) { return 16 * i + 15; });

    cudaStream_t first, second;
    cudaEvent_t done;
    CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    CHECK(cudaEventCreate(&done));
    CHECK(cudaMallocHost(&pinned, 4 * N));
    CHECK(cudaLaunchHostFunc(first, fill_late, pinned));
    affine<<<N / 128, 128, 0, first>>>(pinned, 1, 4);
    CHECK(cudaEventRecord(done, first));
    CHECK(cudaStreamWaitEvent(second, done));
    affine<<<N / 128, 128, 0, second>>>(pinned, 2, 0);
    verify("joined", pinned, N, [](unsigned i) { return 6 * i + 8; });

    CHECK(cudaSetDevice(devices - 1));
    unsigned *far = device_array<unsigned>(N);
    CHECK(cudaMemcpyPeer(far, devices - 1, data, 0, 4 * N));
    affine<<<N / 128, 128>>>(far, 1, 1);
    verify("last GPU", far, N, [](unsigned i) { return 16 * i + 16; });
}
