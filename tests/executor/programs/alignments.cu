// Prints alignments, as powers of two. First those of module variables and of the first allocations. Then, for the
// kind and the size on each line of its input, the lesser of two such allocations that follow a small one.
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>

#include <string>

__device__ char small[3], large[(1 << 20) + 1], larger[3 << 20];
__managed__ char small_managed[100], large_managed[3 << 20];

__global__ void use(char **out) {
    out[0] = small, out[1] = large, out[2] = larger, out[3] = small_managed, out[4] = large_managed;
}

static cudaMemPool_t pool;
static cudaGraph_t graph;

static void *allocate(const std::string &kind, size_t size) {
    void *pointer = nullptr;
    size_t pitch;
    if (kind == "device") cudaMalloc(&pointer, size);
    if (kind == "pitched") cudaMallocPitch(&pointer, &pitch, (size + 3) / 4, 4);
    if (kind == "managed") cudaMallocManaged(&pointer, size);
    if (kind == "pinned") cudaMallocHost(&pointer, size);
    if (kind == "combined") cudaHostAlloc(&pointer, size, cudaHostAllocWriteCombined | cudaHostAllocMapped);
    if (kind == "async") cudaMallocAsync(&pointer, size, 0);
    if (kind == "pool") cudaMallocFromPoolAsync(&pointer, size, pool, 0);
    if (kind == "reserved") cuMemAddressReserve((CUdeviceptr *)&pointer, (size + 0x1FFFFF) & ~0x1FFFFFul, 0, 0, 0);
    if (kind == "graph") {
        cudaMemAllocNodeParams node = {.poolProps = {cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}}};
        cudaGraphNode_t made;
        node.bytesize = size;
        cudaGraphAddMemAllocNode(&made, graph, nullptr, 0, &node);
        pointer = node.dptr;
    }
    return pointer;
}

static int alignment(uintptr_t address) { return address ? __builtin_ctzl(address) : -1; }

template <typename Symbol> static int alignment_of(Symbol &symbol) {
    void *address = nullptr;
    cudaGetSymbolAddress(&address, symbol);
    return alignment((uintptr_t)address);
}

int main() {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}};
    cudaMemPoolCreate(&pool, &properties);
    printf("%d %d %d %d %d", alignment_of(small), alignment_of(large), alignment_of(larger),
           alignment_of(small_managed), alignment_of(large_managed));
    for (const char *first : {"device", "pinned", "async"}) printf(" %d", alignment((uintptr_t)allocate(first, 1)));
    printf("\n");
    char name[16];
    for (size_t size; scanf("%15s %zu", name, &size) == 2;) {
        std::string kind = name;
        cudaGraphCreate(&graph, 0);
        allocate(kind, 700);
        void *pair[] = {allocate(kind, size), allocate(kind, size)};
        printf("%d\n", pair[0] && pair[1] ? alignment((uintptr_t)pair[0] | (uintptr_t)pair[1]) : -1);
        for (void *pointer : pair)
            if (kind == "pinned" || kind == "combined") cudaFreeHost(pointer);
            else if (kind != "graph" && kind != "reserved") cudaFree(pointer);
        cudaGraphDestroy(graph);
    }
}
