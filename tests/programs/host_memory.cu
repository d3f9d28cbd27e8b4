// Pinned, registered and managed memory that the host writes between launches, and asynchronous copies.
// launches: 7
#include "common.h"

const unsigned N = 3072;

static void take_turns(const char *name, unsigned *data) {
    for (unsigned i = 0; i < N; i++) data[i] = i;
    affine<<<N / 128, 128>>>(data, 2, 1);
    CHECK(cudaDeviceSynchronize());
    for (unsigned i = N / 2; i < N; i++) data[i] += 10;
    affine<<<N / 128, 128>>>(data, 3, 0);
    verify(name, data, N, [](unsigned i) { return 6 * i + (i < N / 2 ? 3 : 33); });
}

int main() {
    unsigned *pinned, *managed, *registered = (unsigned *)aligned_alloc(4096, 4 * N);
    CHECK(cudaHostAlloc(&pinned, 4 * N, cudaHostAllocMapped));
    CHECK(cudaMallocManaged(&managed, 4 * N));
    CHECK(cudaHostRegister(registered, 4 * N, cudaHostRegisterMapped));
    take_turns("pinned", pinned);
    take_turns("managed", managed);
    take_turns("registered", registered);

    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    unsigned *device = device_array<unsigned>(N);
    for (unsigned i = 0; i < N; i++) pinned[i] = 5 * i;
    CHECK(cudaMemcpyAsync(device, pinned, 4 * N, cudaMemcpyHostToDevice, stream));
    affine<<<N / 128, 128, 0, stream>>>(device, 1, 7);
    CHECK(cudaMemcpyAsync(registered, device, 4 * N, cudaMemcpyDeviceToHost, stream));
    verify("copied", registered, N, [](unsigned i) { return 5 * i + 7; });
    CHECK(cudaHostUnregister(registered));
    CHECK(cudaFreeHost(pinned));
    CHECK(cudaFree(managed));
}
