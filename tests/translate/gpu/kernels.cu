// One small kernel for each thing that a GPU device has to get right.
#include <assert.h>
#include <cooperative_groups.h>
#include <stdio.h>

struct Node { Node* next; int value; };

__device__ int counter = 7;
__device__ int* to_counter = &counter;
__constant__ int factors[4] = {2, 3, 5, 7};

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int negate(int x) { return -x; }
__device__ __noinline__ void bump(int* anywhere) { *anywhere += 1; }
__device__ int (*operations[2])(int) = {twice, negate};

extern "C" {

__global__ void saxpy(float* y, const float* x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void walk(int* sum, Node* node) {
    for (; node; node = node->next) *sum += node->value;
}

__global__ void count(int* out) {
    counter += factors[2];
    *out = counter;
}

__global__ void follow(int* out) { *out = *to_counter; }

__global__ void position(unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * blockDim.x * blockDim.y * blockDim.z + thread] = block << 16 | thread;
}

__global__ void reverse(int* data, int n) {
    extern __shared__ int tile[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = data[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = tile[n - 1 - i];
}

__global__ void scan_and_ballot(int* sums, unsigned* ballots) {
    int value = threadIdx.x;
    for (int step = 1; step < 32; step *= 2) {
        int below = __shfl_up_sync(~0u, value, step);
        if (threadIdx.x % 32 >= step) value += below;
    }
    sums[threadIdx.x] = value;
    ballots[threadIdx.x] = __ballot_sync(~0u, threadIdx.x % 3 == 0);
}

__global__ void leave_early(int* out) {
    __shared__ int tile[96];
    if (threadIdx.x >= 70) return;
    tile[threadIdx.x] = threadIdx.x;
    int odd = __syncthreads_count(threadIdx.x & 1);
    out[threadIdx.x] = tile[69 - threadIdx.x] + 1000 * odd;
}

__global__ void hand_over(int* out) {
    __shared__ int box[32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int round = 0; round < 3; round++) {
        if (warp == 0) {
            box[lane] = round * 100 + lane;
            asm volatile("bar.arrive 1, 64;" ::: "memory");
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else if (warp == 2) {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[round * 32 + lane] = box[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

__global__ void take_turns(int* lock, volatile int* total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total = *total + 1;
    __threadfence();
    atomicExch(lock, 0);
}

__global__ void any_space(int* out) {
    __shared__ int shared[32];
    int local[2] = {20, 20};
    int t = threadIdx.x;
    shared[t] = 10;
    bump(t % 3 == 0 ? out + t : t % 3 == 1 ? shared + t : local + t % 2);
    out[t] = out[t] * 10000 + shared[t] * 100 + local[t % 2];
}

__global__ void recurse(int* out) { out[threadIdx.x] = fibonacci(threadIdx.x); }

__global__ void dispatch(int* out) { out[threadIdx.x] = operations[threadIdx.x & 1](threadIdx.x); }

__global__ void use_heap(int* out) {
    int* mine = (int*)malloc(40);
    for (int i = 0; i < 10; i++) mine[i] = threadIdx.x + i;
    __syncthreads();
    out[threadIdx.x] = mine[9];
    free(mine);
}

__global__ void greet(int n) { printf("%s %d %.2f\n", "thread", n, n / 4.0); }

__global__ void whole_grid(int* data) {
    data[blockIdx.x] = blockIdx.x + 1;
    cooperative_groups::this_grid().sync();
    data[gridDim.x + blockIdx.x] = data[gridDim.x - 1 - blockIdx.x];
}

// Each thread reads the other block's shared memory. Some leave between the barriers, one having arrived.
__global__ void cluster_exchange(int* out) {
    __shared__ int places[8];
    auto cluster = cooperative_groups::this_cluster();
    int t = threadIdx.x, block = blockIdx.y * gridDim.x + blockIdx.x;
    places[t] = 10 * block + t;
    cluster.sync();
    int* theirs = cluster.map_shared_rank(places, cluster.block_rank() ^ 1);
    out[8 * block + t] = theirs[t] + 1000 * cluster.query_shared_rank(theirs) + 10000 * __clusterIdx().x;
    if (t == 0) return;
    cluster.barrier_arrive();
    if (t == 1) return;
    cluster.barrier_wait();
    cluster.sync();
}

__global__ void sample(float* out, cudaTextureObject_t texture) {
    out[threadIdx.x] = tex2D<float>(texture, threadIdx.x + 1.0f, 1.5f);
}

__global__ void paint(cudaSurfaceObject_t surface) { surf2Dwrite(-1.0f, surface, threadIdx.x * 4, 1); }

// Even blocks store a count in both halves of a vector, and odd blocks count the loads whose halves differ.
__global__ void whole_vectors(int* torn, long* pairs, int rounds) {
    long* pair = pairs + 2 * threadIdx.x;
    for (long n = 0, low, high; n < rounds; n++) {
        if (blockIdx.x % 2 == 0) {
            asm volatile("st.relaxed.gpu.v2.u64 [%0], {%1, %1};" ::"l"(pair), "l"(n) : "memory");
        } else {
            asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(pair));
            if (low != high) atomicAdd(torn, 1);
        }
    }
}

// Left to itself, NVIDIA's assembler takes more registers for this than a block of 1,024 threads has.
__global__ void many_values(volatile int* data) {
    int values[96];
#pragma unroll
    for (int n = 0; n < 96; n++) values[n] = data[n];
#pragma unroll
    for (int n = 0; n < 96; n++) data[96 + threadIdx.x] = data[96 + threadIdx.x] * 3 + values[95 - n];
}

__global__ void insist(int n) { assert(n == 0); }

__global__ void give_up() { __trap(); }

__global__ void dawdle(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
}
