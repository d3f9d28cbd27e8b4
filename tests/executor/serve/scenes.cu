// Small programs for the tests of `run`: the first argument chooses one. Each prints what it saw.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 1000 };

__managed__ int visits;

__global__ void scale(int *values, int factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < COUNT) values[i] *= factor;
}

__global__ void greet() {
    visits++;
    printf("device says %d\n", visits);
}

static int total(const int *values) {
    int sum = 0;
    for (int i = 0; i < COUNT; i++) sum += values[i];
    return sum;
}

// 499500 times the factor, or minus the error.
extern "C" int scaled_sum(int factor) {
    int values[COUNT], *device;
    for (int i = 0; i < COUNT; i++) values[i] = i;
    if (cudaError_t error = cudaMalloc(&device, sizeof values)) return -error;
    cudaMemcpy(device, values, sizeof values, cudaMemcpyHostToDevice);
    scale<<<4, 256>>>(device, factor);
    cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost);
    cudaFree(device);
    cudaError_t error = cudaGetLastError();
    return error ? -error : total(values);
}

static void sum() { printf("%d\n", scaled_sum(2)); }

static void threads() {
    pthread_t ids[4];
    for (long n = 0; n < 4; n++)
        pthread_create(&ids[n], NULL, [](void *n) { return (void *)(long)scaled_sum((long)n); }, (void *)n);
    for (pthread_t id : ids) {
        void *result;
        pthread_join(id, &result);
        printf("%ld\n", (long)result);
    }
}

static void in_child(void (*scene)()) {
    fflush(stdout);
    if (!fork()) scene(), exit(0);
    wait(NULL);
}

static void forks() {
    in_child(sum);
    sum();
    in_child(sum);
    sum();
}

static int *neighbour;

// Two unaligned ranges on the heap that share a page, with a neighbour on it, and a range on the stack.
static void registered() {
    int *heap = (int *)malloc((2 * COUNT + 1) * sizeof(int)), stack[COUNT];
    int *ranges[] = {heap, heap + COUNT + 1, stack};
    *(neighbour = heap + COUNT) = 7;
    for (int *range : ranges) {
        for (int i = 0; i < COUNT; i++) range[i] = 1;
        cudaHostRegister(range, COUNT * sizeof(int), cudaHostRegisterMapped);
    }
    in_child([] { *neighbour = 8; });
    for (int *range : ranges) {
        int *device;
        cudaHostGetDevicePointer(&device, range, 0);
        range[0] = 2;
        scale<<<4, 256>>>(device, 3);
        cudaDeviceSynchronize();
        cudaHostUnregister(range);
        printf("%d\n", total(range));
    }
    printf("%d %s\n", *neighbour, cudaGetErrorName(cudaGetLastError()));
}

// Another thread, which takes no signals, counts in and beside a range that is registered again and again.
static void registered_while_written() {
    enum { SLOTS = 1 << 16, STEP = 64 };
    static volatile long slots[SLOTS], rounds, done;
    pthread_t id;
    pthread_create(&id, NULL, [](void *) -> void * {
        sigset_t all;
        sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, NULL);
        for (; !done; rounds = rounds + 1)
            for (int i = 0; i < SLOTS; i += STEP) slots[i] = slots[i] + 1;
        return NULL;
    }, NULL);
    void *range = (void *)(slots + STEP + 1);
    for (int i = 0; i < 100 && !cudaHostRegister(range, 8 * (SLOTS - 3 * STEP), 0); i++) cudaHostUnregister(range);
    done = 1, pthread_join(id, NULL);
    long lost = 0;
    for (int i = 0; i < SLOTS; i += STEP) lost += rounds - slots[i];
    printf("%ld lost, %s\n", lost, cudaGetErrorName(cudaGetLastError()));
}

static void managed() {
    visits = 40;
    greet<<<1, 1>>>();
    cudaDeviceSynchronize();
    printf("host says %.1f in %s\n", (double)visits, getenv("PLACE"));
}

// The first stream's function waits for the second's, so they need a thread each.
static void callbacks() {
    static int ends[2];
    cudaStream_t streams[2];
    if (pipe(ends)) return;
    for (cudaStream_t &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaLaunchHostFunc(streams[0], [](void *) { char got; printf("got %c\n", read(ends[0], &got, 1) ? got : '?'); }, NULL);
    cudaLaunchHostFunc(streams[1], [](void *text) { printf("%s", write(ends[1], text, 1) ? "" : "?"); }, (void *)"x");
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}

static void entry_points() {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found;
    auto look_up = (decltype(&cuGetProcAddress))dlsym(driver, "cuGetProcAddress_v2");
    struct { const char *name; int version, flags; } asked[] = {
        {"cuMemAlloc", 12000, 0}, {"cuMemcpyHtoD", 12000, 2}, {"cuCtxCreate", 11040, 0},
        {"cuCtxCreate", 13000, 0}, {"cuLibraryLoadData", 11000, 0}, {"cuNothing", 13000, 0}};
    for (auto &ask : asked) {
        CUdriverProcAddressQueryResult outcome;
        Dl_info symbol;
        look_up(ask.name, &found, ask.version, ask.flags, &outcome);
        printf("%s %d\n", found && dladdr(found, &symbol) ? symbol.dli_sname : "none", outcome);
    }
    cudaGetDriverEntryPointByVersion("cuInit", &found, 12000, cudaEnableDefault);
    printf("%d\n", found == dlsym(driver, "cuInit"));
}

static void values() {
    cudaChannelFormatDesc format = cudaCreateChannelDesc(8, 16, 0, 32, cudaChannelFormatKindFloat);
    printf("%d %d %d %d %d\n", format.x, format.y, format.z, format.w, format.f);
    char bus[8] = "-------";
    cudaDeviceGetPCIBusId(bus, 4, 0);
    printf("%s\n", bus + 4);
    printf("%s\n", cudaGetErrorString(cudaGetDeviceCount((int *)8)));
    void *device;
    cudaMalloc(&device, 64);
    printf("%s\n", cudaGetErrorName(cudaMemcpy(device, (void *)64, 64, cudaMemcpyHostToDevice)));
}

static void unsupported() {
    for (int i = 0; i < 2; i++) printf("%s\n", cudaGetErrorName(cudaGraphicsUnregisterResource(NULL)));
}

// The worker is at the other end of the last socket that the stubs opened.
static void dead_worker() {
    sum();
    struct ucred worker = {};
    socklen_t size = sizeof worker;
    for (int descriptor = 1023; !worker.pid && descriptor > 2; descriptor--)
        getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &worker, &size);
    if (worker.pid && worker.pid != getppid()) kill(worker.pid, SIGKILL);
    sum();
    sum();
}

// Exits from a signal handler while inside a call, so that the exit handlers' calls find the channel busy.
static void interrupted() {
    signal(SIGALRM, [](int) { exit(9); });
    sum();
    cudaLaunchHostFunc(0, [](void *) { alarm(1), sleep(30); }, NULL);
    cudaDeviceSynchronize();
}

int main(int count, char **arguments) {
#define SCENE(name) if (count > 1 && !strcmp(arguments[1], #name)) return name(), 0
    SCENE(sum); SCENE(threads); SCENE(forks); SCENE(registered); SCENE(managed); SCENE(callbacks);
    SCENE(entry_points); SCENE(values); SCENE(unsupported); SCENE(dead_worker); SCENE(interrupted);
    SCENE(registered_while_written);
    return 2;
}
