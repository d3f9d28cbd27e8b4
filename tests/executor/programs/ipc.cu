// Memory and an event that two processes share. They take turns, so their lines come in one order.
#include <sys/wait.h>
#include <unistd.h>

#include "answers.h"

struct Handles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
} handles;
static int from, to;
static bool holds_up;  // A recorder waits for each launch, so none may wait for the other process.

static void give_turn() { MUST(write(to, &handles, sizeof handles) != sizeof handles); }
static void take_turn() { if (read(from, &handles, sizeof handles) != sizeof handles) exit(1); }

__global__ void affine(unsigned *data, unsigned factor, unsigned term) { data[threadIdx.x] = data[threadIdx.x] * factor + term; }
static void CUDART_CB hold_up(void *) { take_turn(); }

static unsigned first(const unsigned *data) {
    unsigned word;
    MUST(cudaMemcpy(&word, data, 4, cudaMemcpyDefault));
    return word;
}

static void owner() {
    unsigned *data, *managed;
    void *opened;
    cudaEvent_t event, plain;
    cudaIpcMemHandle_t again;
    cudaIpcEventHandle_t unused;
    cudaStream_t stream;
    MUST(cudaMalloc(&data, 4000));
    MUST(cudaMallocManaged(&managed, 64));
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(cudaMemset(data, 0, 4000));
    for (int i = 0; i < 3; i++) {
        affine<<<1, 32>>>(data, 1, 1);
        MUST(cudaMemsetAsync(data + 32, 1, 4));
    }
    ASK(cudaIpcGetMemHandle(&again, managed));
    ASK(cudaIpcGetMemHandle(&again, &handles));
    ASK(cudaIpcGetMemHandle(&handles.memory, data));
    ASK(cudaIpcGetMemHandle(&again, data));
    SHOW(memcmp(&again, &handles.memory, sizeof again));
    ASK(cudaIpcOpenMemHandle(&opened, again, cudaIpcMemLazyEnablePeerAccess));
    ASK(cudaIpcCloseMemHandle(data));
    MUST(cudaEventCreate(&plain));
    MUST(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    ASK(cudaIpcGetEventHandle(&unused, plain));
    ASK(cudaIpcGetEventHandle(&handles.event, event));
    MUST(cudaMemset(data + 32, 0, 4));
    affine<<<1, 32>>>(data, 1, 1);
    MUST(cudaMemsetAsync(data + 32, 1, 4));
    MUST(cudaDeviceSynchronize());
    if (holds_up) MUST(cudaLaunchHostFunc(stream, hold_up, nullptr));
    affine<<<1, 32, 0, stream>>>(data, 10, 0);
    MUST(cudaEventRecord(event, stream));
    give_turn();
    MUST(cudaStreamSynchronize(stream));
    take_turn();
    ASK(cudaEventSynchronize(event));
    SHOW(first(data));
    give_turn();
    take_turn();
    ASK(cudaFree(data));
    ASK(cudaEventDestroy(event));
}

static void guest() {
    unsigned *data, *again;
    cudaEvent_t event;
    take_turn();
    ASK(cudaIpcOpenMemHandle((void **)&data, cudaIpcMemHandle_t{}, cudaIpcMemLazyEnablePeerAccess));
    ASK(cudaIpcOpenMemHandle((void **)&data, handles.memory, cudaIpcMemLazyEnablePeerAccess));
    ASK(cudaIpcOpenMemHandle((void **)&again, handles.memory, cudaIpcMemLazyEnablePeerAccess));
    SHOW(again == data);
    ASK(cudaIpcCloseMemHandle(again));
    ASK(cudaIpcOpenEventHandle(&event, handles.event));
    SHOW(first(data));
    SHOW(first(data + 32));
    ASK(cudaEventQuery(event));
    affine<<<1, 32>>>(data, 1, 0);
    MUST(cudaDeviceSynchronize());
    ASK(cudaStreamWaitEvent(0, event));
    affine<<<1, 32>>>(data, 1, 2);
    ASK(cudaEventRecord(event));
    if (holds_up) give_turn();
    give_turn();
    take_turn();
    SHOW(first(data));
    ASK(cudaIpcCloseMemHandle(data));
    ASK(cudaIpcCloseMemHandle(data));
    ASK(cudaEventDestroy(event));
    give_turn();
}

int main(int arguments, char **) {
    holds_up = arguments == 1;
    line_buffered();
    int down[2], up[2];
    MUST(pipe(down) || pipe(up));
    bool is_owner = fork();
    from = is_owner ? up[0] : down[0], to = is_owner ? down[1] : up[1];
    close(is_owner ? up[1] : down[1]);
    is_owner ? owner() : guest();
    wait(nullptr);
}
