// Kernels for test_programs.py, each leaning on something that a warp in lockstep gets wrong.
#include <assert.h>
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <stdio.h>

namespace cg = cooperative_groups;
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
constexpr unsigned ALL = 0xffffffff;

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL recursion(int *out) { out[THREAD] = fibonacci(THREAD % 13); }

__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int negative(int x) { return -x; }
__device__ int (*operations[])(int) = {twice, square, negative};
KERNEL function_pointers(int *out) { out[THREAD] = operations[THREAD % 3](THREAD); }

struct Figure {
    int side;
    __device__ Figure(int side) : side(side) {}
    __device__ virtual int area() const { return side * side; }
    __device__ virtual ~Figure() {}
};
struct Triangle : Figure {
    using Figure::Figure;
    __device__ int area() const override { return side * side / 2; }
};
__device__ __noinline__ int measure(const Figure *figure) { return figure->area(); }
KERNEL virtual_calls(int *out) {
    Figure *figure = THREAD % 2 ? new Triangle(THREAD) : new Figure(THREAD);
    out[THREAD] = measure(figure);
    delete figure;
}

__device__ __noinline__ void bump(int *where, int by) { *where += by; }
KERNEL generic_pointers(int *out) {
    __shared__ int shared[64];
    int local = 100;
    shared[threadIdx.x] = 200;
    out[THREAD] = 300;
    int *places[] = {&local, &shared[threadIdx.x], &out[THREAD]};
    bump(places[THREAD % 3], THREAD);
    bump(&local, 1);
    out[THREAD] = local * (1 + (THREAD % 3 == 0)) + shared[threadIdx.x] * 3 + out[THREAD] * 5;
}

struct Packet {
    char tag;
    short counts[5];
    double scale;
    unsigned low, high;
};
__device__ __noinline__ Packet shifted(Packet packet, int by) {
    packet.counts[by % 5] += by;
    return packet;
}
KERNEL struct_argument(int *out, Packet packet) {
    const int *table = (const int *)((unsigned long long)packet.high << 32 | packet.low);
    out[THREAD] = shifted(packet, THREAD).counts[THREAD % 5] * packet.scale + packet.tag + table[THREAD];
}
KERNEL grid_constant(int *out, const __grid_constant__ Packet packet) {
    const short *volatile counts = packet.counts;
    out[THREAD] = counts[THREAD % 5];
}

__device__ int zeroed[100];
__device__ int primes[6] = {2, 3, 5, 7};
__device__ int *third_prime = &primes[2];
__constant__ float halves[3] = {0.5f, 1.5f, 2.5f};
KERNEL globals(int *out) { out[THREAD] = zeroed[THREAD] + primes[THREAD % 6] + *third_prime * 2 * halves[THREAD % 3]; }

KERNEL local_array(int *out, int stride) {
    unsigned char digits[23];
    for (int n = 0; n < 23; n++) digits[n * stride % 23] = n + THREAD;
    out[THREAD] = digits[THREAD % 23];
}

__device__ __noinline__ int total(const int *values, int count) {
    int sum = 0;
    for (int n = 0; n < count; n++) sum += values[n];
    return sum;
}
KERNEL stack_allocation(int *out) {
    int count = THREAD % 7 + 1, *values = (int *)alloca(count * sizeof(int));
    for (int n = 0; n < count; n++) values[n] = n * THREAD;
    out[THREAD] = total(values, count);
}

KERNEL spin_lock(int *out) {
    volatile int *counter = out + 1;
    while (atomicCAS(out, 0, 1)) {}
    __threadfence();
    *counter += THREAD;
    __threadfence();
    atomicExch(out, 0);
    __syncthreads();
    atomicAdd(out + 2, __popc(__ballot_sync(ALL, threadIdx.x & 1)));
}

KERNEL lanes_in_turn(int *out) {
    __shared__ volatile int turn;
    if (threadIdx.x == 0) turn = blockDim.x - 1;
    __syncthreads();
    while (turn != threadIdx.x) {}
    out[threadIdx.x] = atomicAdd(out + blockDim.x, 1);
    __threadfence_block();
    turn = threadIdx.x - 1;
}

KERNEL blocks_in_turn(int *out, int step) {
    volatile int *sums = out;
    int before = blockIdx.x - step, sum = 0;
    if (threadIdx.x == 0) {
        while (before >= 0 && before < gridDim.x && !(sum = sums[before])) {}
        sums[blockIdx.x] = sum + blockIdx.x + 1;
    }
}

KERNEL grid_sync(int *out) {
    cg::grid_group grid = cg::this_grid();
    int count = grid.size(), value = THREAD;
    for (int round = 0; round < 3; round++) {
        out[THREAD] = value;
        grid.sync();
        value = out[(THREAD + 100) % count] + 1;
        grid.sync();
    }
    out[THREAD] = value;
}

KERNEL early_exit(int *out, int count) {
    __shared__ int values[128];
    if (threadIdx.x >= count) {
        out[threadIdx.x] = -1;
        return;
    }
    values[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = values[count - 1 - threadIdx.x];
}

__device__ __noinline__ void leave_if(bool condition) {
    if (condition) asm volatile("exit;");
}
KERNEL exit_in_callee(int *out) {
    leave_if(THREAD % 3 == 0);
    out[THREAD] = __syncthreads_count(1);
}

KERNEL shuffle_on_both_sides(int *out) {
    int value;
    if (THREAD % 2)
        asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(value) : "r"(THREAD * 10));
    else
        asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // even" : "=r"(value) : "r"(THREAD + 1000));
    out[THREAD] = value + __reduce_add_sync(ALL, THREAD % 32) + __popc(__match_any_sync(ALL, THREAD % 4));
}

KERNEL scan_and_ballot(int *out) {
    int lane = threadIdx.x % 32, sum = THREAD;
    for (int step = 1; step < 32; step *= 2) {
        int other = __shfl_up_sync(ALL, sum, step);
        if (lane >= step) sum += other;
    }
    out[2 * THREAD] = sum;
    out[2 * THREAD + 1] = __ballot_sync(ALL, THREAD % 3 == 0);
}

KERNEL tiles(int *out) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int sum = THREAD;
    if (tile.meta_group_rank() % 3)
        for (int step = 4; step; step /= 2) sum += tile.shfl_xor(sum, step);
    out[THREAD] = sum + 1000 * tile.ballot(THREAD % 5 == 0);
}

KERNEL wide_tiles(int *out) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    out[THREAD] = tile.shfl(THREAD, 40);
}

KERNEL producer_and_consumer(int *out) {
    __shared__ int slot[32];
    int lane = threadIdx.x % 32, sum = 0;
    for (int round = 0; round < 5; round++) {
        if (threadIdx.x < 32) {
            slot[lane] = round * lane;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else if (threadIdx.x < 64) {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            sum += slot[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    out[threadIdx.x] = sum + 1000 * __syncthreads_or(sum == 10) + 2000 * __syncthreads_and(sum);
}

// With 16-byte alignment known this is one cp.async.bulk; with 4, a cp.async for each thread.
template <int ALIGN> __device__ void pipeline(int *out, const int *in) {
    __shared__ alignas(16) int stage[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    block.sync();
    for (int round = 0; round < 3; round++) {
        cuda::memcpy_async(block, stage, in + 64 * round, cuda::aligned_size_t<ALIGN>(sizeof stage), barrier);
        barrier.arrive_and_wait();
        out[threadIdx.x] += stage[63 - threadIdx.x];
        barrier.arrive_and_wait();
    }
}
KERNEL bulk_copies(int *out, const int *in) { pipeline<16>(out, in); }
KERNEL small_copies(int *out, const int *in) { pipeline<4>(out, in); }

KERNEL printing(int *out) {
    if (THREAD == 33) out[0] = printf("%d %5.2f %s %lld|%-4x|%c%%\n", THREAD, 2.5f, "text", -1ll << 40, 255, 'z');
}

KERNEL asserting(int *out) { assert(THREAD != 70); }

// Each block counts into the shared memory of all its cluster, then reads its right neighbour's counts.
KERNEL clusters(int *out) {
    __shared__ int counts[40];
    cg::cluster_group cluster = cg::this_cluster();
    int t = threadIdx.x, rank = cluster.block_rank(), size = cluster.num_blocks();
    counts[t] = 1000 * cg::this_grid().cluster_rank();
    cluster.sync();
    for (int other = 0; other <= rank; other++) atomicAdd(cluster.map_shared_rank(counts, other) + t, t);
    cluster.barrier_arrive();
    int *next = cluster.map_shared_rank(counts, (rank + 1) % size);
    cluster.barrier_wait();
    out[cg::this_grid().block_rank() * 40 + t] = next[t] + 100000 * cluster.query_shared_rank(next);
    cluster.sync();
}

// Even blocks store a count in both halves of one vector, and odd blocks count the loads whose halves differ.
// Single-pass scans pass a flag and a value so.
#define WHOLE_VECTORS(name, Half, form, kind)                                                               \
    KERNEL name(int *out, Half *pair, int rounds) {                                                         \
        for (Half n = 0, low, high; n < rounds; n++) {                                                      \
            if (blockIdx.x % 2 == 0) {                                                                      \
                asm volatile("st." form " [%0], {%1, %1};" ::"l"(pair), kind(n) : "memory");                \
            } else {                                                                                        \
                asm volatile("ld." form " {%0, %1}, [%2];" : "=" kind(low), "=" kind(high) : "l"(pair));    \
                if (low != high) out[THREAD]++;                                                             \
            }                                                                                               \
        }                                                                                                   \
    }
WHOLE_VECTORS(relaxed_words, int, "relaxed.gpu.v2.u32", "r")
WHOLE_VECTORS(relaxed_longs, long, "relaxed.gpu.v2.u64", "l")
WHOLE_VECTORS(uncached_longs, long, "cg.v2.u64", "l")
