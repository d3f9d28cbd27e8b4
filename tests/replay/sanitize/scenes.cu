#include <cooperative_groups.h>
#include <dlfcn.h>

#include "scenes.h"

// Bounds, alignment and lifetime. The mistake is a parameter, so that the compiler cannot see it.

#define FAULTING(name, threads)                                                                              \
  __global__ void name(int *in, int *out, int bug);                                                          \
  SCENE(name) { name<<<1, threads>>>(numbers(100), zeros(100), bug); }                                       \
  __global__ void name(int *in, int *out, int bug)

FAULTING(read_past_end, 100) { out[T] = in[T + bug]; } // read_past_end: out-of-bounds
FAULTING(write_past_end, 100) { out[T + bug] = in[T]; } // write_past_end: out-of-bounds
FAULTING(read_before_start, 100) { out[T] = in[(int)T - bug]; } // read_before_start: out-of-bounds
FAULTING(one_byte_over, 1) { ((char *)out)[399 + bug] = 1; } // one_byte_over: out-of-bounds
FAULTING(atomic_past_end, 32) { atomicAdd(out + 99 + bug, 1); } // atomic_past_end: out-of-bounds
FAULTING(null_pointer, 1) { *out = *(int *)((size_t)in * (1 - bug)); } // null_pointer: out-of-bounds
FAULTING(odd_address, 1) { *out = *(int *)((char *)in + bug); } // odd_address: misaligned
FAULTING(odd_vector, 8) { ((int4 *)(out + bug))[T] = make_int4(T, 1, 2, 3); } // odd_vector: misaligned

FAULTING(shared_past_end, 64) {
  __shared__ int tile[64];
  tile[T] = in[T];
  __syncthreads();
  out[T] = tile[63 - T + bug]; // shared_past_end: out-of-bounds
}

FAULTING(odd_shared, 1) {
  __shared__ int tile[4];
  for (int n = 0; n < 4; n++) tile[n] = in[n];
  *out = *(int *)((char *)tile + 2 * bug); // odd_shared: misaligned
}

FAULTING(local_past_end, 32) {
  int own[8];
  for (int n = 0; n < 8; n++) own[n] = in[n + T];
  out[T] = own[T % 8 + bug]; // local_past_end: out-of-bounds
}

__device__ int table[16];
FAULTING(variable_past_end, 16) { table[T + bug] = T; } // variable_past_end: out-of-bounds

__global__ void dynamic_past_end(int *out, int bug) {
  extern __shared__ int dynamic[];
  dynamic[T + bug] = T; // dynamic_past_end: out-of-bounds
  __syncthreads();
  out[T] = dynamic[1];
}
SCENE(dynamic_past_end) { dynamic_past_end<<<1, 32, 128>>>(zeros(32), bug); }

__global__ void after_free(int *live, int *freed, int bug) { *(bug ? freed : live) = 1; } // after_free: use-after-free
SCENE(after_free) {
  int *live = zeros(64), *freed;
  cudaMalloc(&freed, 256);
  cudaFree(freed);
  after_free<<<1, 1>>>(live, freed, bug);
}

// Out of bounds, but inside a neighbour.

LAUNCH(into_next_shared, 1, 32) {
  __shared__ int first[32], second[32];
  first[T] = second[T] = in[T];
  __syncthreads();
  out[T] = first[T + BUG] + second[31 - T]; // into_next_shared: out-of-bounds
}

KERNEL(into_next_allocation, int *low, long long distance) {
  low[BUG ? distance : 0] = 1; // into_next_allocation: out-of-bounds
}
SCENE(into_next_allocation) {
  int *low = zeros(128), *high = zeros(128);
  EITHER(into_next_allocation)<<<1, 1>>>(low, high + 1 - low);
}

LAUNCH(heap_past_end, 1, 2) {
  volatile int *block = (int *)malloc(12);
  block[2 + BUG] = T; // heap_past_end: out-of-bounds
  free((int *)block);
}

LAUNCH(heap_after_free, 1, 2) {
  volatile int *block = (int *)malloc(16);
  if (BUG) free((int *)block);
  *block = T; // heap_after_free: use-after-free
  if (!BUG) free((int *)block);
}

struct View { int *values; };
KERNEL(through_a_loaded_pointer, View *view) { view->values[T + BUG] = 1; } // through_a_loaded_pointer: out-of-bounds
SCENE(through_a_loaded_pointer) {
  View view = {zeros(128)}, *copy = (View *)fresh(128);
  cudaMemcpy(copy, &view, sizeof view, cudaMemcpyHostToDevice);
  EITHER(through_a_loaded_pointer)<<<1, 128>>>(copy);
}

KERNEL(replaced_buffer, int *out) { out[T] = 1; } // replaced_buffer: use-after-free
SCENE(replaced_buffer) {
  int *old;
  cudaMalloc(&old, 4096), cudaFree(old);
  int *current = zeros(1024);
  EITHER(replaced_buffer)<<<1, 32>>>(bug ? old : current);
}

KERNEL(host_pointer, int *in, int *out) { out[T] = in[T]; } // host_pointer: out-of-bounds
SCENE(host_pointer) {
  static int host[32];
  EITHER(host_pointer)<<<1, 32>>>(bug ? host : zeros(32), zeros(32));
}

LAUNCH(heap_never_freed, 1, 2) {
  volatile int *block = (int *)malloc(16); // heap_never_freed: leak
  *block = T;
  if (!BUG) free((int *)block);
}

// Uninitialised values

KERNEL(unwritten_input, int *in, int *out) { out[T] = in[T] + 1; } // unwritten_input: uninitialised
SCENE(unwritten_input) { EITHER(unwritten_input)<<<1, 32>>>(bug ? fresh(32) : zeros(32), fresh(32)); }

KERNEL(short_memset, int *in, int *out) { out[T] = max(in[T], 5); } // short_memset: uninitialised
SCENE(short_memset) {
  int *in = fresh(32);
  cudaMemset(in, 0, bug ? 32 : 32 * sizeof(int));
  EITHER(short_memset)<<<1, 32>>>(in, fresh(32));
}

KERNEL(unzeroed_counter, int *counter) { atomicAdd(counter, T); } // unzeroed_counter: uninitialised
SCENE(unzeroed_counter) { EITHER(unzeroed_counter)<<<2, 32>>>(bug ? fresh(1) : zeros(1)); }

__global__ void fill(int *out, int value) { out[I] = value; }
KERNEL(copied_garbage, int *in, int *out) { out[T] = 2 * in[T]; } // copied_garbage: uninitialised
SCENE(copied_garbage) {
  int *first = fresh(32), *second = zeros(32);
  fill<<<1, 32 - bug>>>(first, 0);
  cudaMemcpy(second, first, 128, cudaMemcpyDeviceToDevice);
  EITHER(copied_garbage)<<<1, 32>>>(second, fresh(32));
}

SCENE(short_grid) {
  int *out = fresh(64), host[64];
  fill<<<2 - bug, 32>>>(out, 7);
  cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost); // short_grid: uninitialised
}

LAUNCH(unwritten_shared, 1, 64) {
  __shared__ int tile[64];
  if (T < 60) tile[T] = in[T];
  __syncthreads();
  int other = ((volatile int *)tile)[63 - T]; // unwritten_shared: uninitialised
  out[T] = BUG || T > 3 ? other : 0;
}

LAUNCH(unzeroed_histogram, 1, 64) {
  __shared__ int bins[8];
  if (!BUG && T < 8) bins[T] = 0;
  __syncthreads();
  atomicAdd(&bins[in[T] % 8], 1); // unzeroed_histogram: uninitialised
  __syncthreads();
  if (T < 8) out[T] = bins[T];
}

LAUNCH(unwritten_local, 1, 32) {
  int own[8];
  for (int n = 0; n < in[7] - BUG; n++) own[n] = n * T;
  out[T] = own[T % 8]; // unwritten_local: uninitialised
}

LAUNCH(unwritten_register, 1, 32) {
  asm("{ .reg .b32 x; .reg .pred p; setp.lt.u32 p, %1, %2; @p mov.b32 x, 5; add.s32 %0, x, 1; }"
      : "=r"(out[T]) : "r"(T), "r"(BUG ? 16 : 32)); // unwritten_register: uninitialised
}

LAUNCH(absent_lane, 1, 32) {
  if (T >= 20) return;
  int next = __shfl_down_sync(0xFFFFF, in[T], 1); // absent_lane: uninitialised
  out[T] = BUG || T < 19 ? next : 0;
}

// Races in shared memory

LAUNCH(no_barrier, 1, 64) {
  __shared__ int tile[64];
  tile[T] = in[T];
  if (!BUG) __syncthreads();
  out[T] = tile[(T + 32) % 64]; // no_barrier: race
}

LAUNCH(no_second_barrier, 1, 64) {
  __shared__ int tile[64];
  int sum = 0;
  for (int n = 0; n < in[3]; n++) {
    tile[T] = in[64 * n + T]; // no_second_barrier: race
    __syncthreads();
    sum += tile[63 - T];
    if (!BUG) __syncthreads();
  }
  out[T] = sum;
}

LAUNCH(shared_sum, 1, 64) {
  __shared__ int sum;
  if (T == 0) sum = 0;
  __syncthreads();
  if (BUG) sum += in[T]; // shared_sum: race
  else atomicAdd(&sum, in[T]);
  __syncthreads();
  out[T] = sum;
}

LAUNCH(late_zero, 1, 64) {
  __shared__ int sum;
  if (T == 0) sum = 0; // late_zero: race
  if (!BUG) __syncthreads();
  atomicAdd(&sum, in[T]);
  __syncthreads();
  out[T] = sum;
}

LAUNCH(neighbouring_bytes, 1, 64) {
  __shared__ char bytes[64];
  bytes[BUG ? T / 2 : T] = in[T]; // neighbouring_bytes: race
  __syncthreads();
  out[T] = bytes[T / 2];
}

LAUNCH(named_barrier, 1, 96) {
  __shared__ int tile[32];
  if (T < 32) {
    tile[T] = in[T];
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else if (T < 64) {
    asm volatile("bar.sync 1, 64;" ::: "memory");
  }
  if (T / 32 == (BUG ? 2 : 1)) out[T] = tile[T % 32]; // named_barrier: race
}

// Lockstep

LAUNCH(volatile_reduction, 1, 32) {
  __shared__ volatile int sums[64];
  sums[T] = in[T], sums[T + 32] = 0;
  __syncwarp();
  for (int step = 16; step; step /= 2) {
    int sum = sums[T] + sums[T + step]; // volatile_reduction: race
    if (!BUG) __syncwarp();
    sums[T] = sum;
    if (!BUG) __syncwarp();
  }
  out[T] = sums[T];
}

LAUNCH(half_synced, 1, 32) {
  __shared__ int tile[32];
  tile[T] = in[T];
  __syncwarp(T < 16 ? 0xFFFF : 0xFFFF0000);
  out[T] = tile[T ^ (BUG ? 16 : 8)]; // half_synced: race
}

LAUNCH(shuffle_is_no_fence, 1, 32) {
  __shared__ int tile[32];
  tile[T] = in[T];
  int other = __shfl_xor_sync(~0u, T, 1);
  if (!BUG) __syncwarp();
  out[T] = tile[other]; // shuffle_is_no_fence: race
}

// Races in global memory

LAUNCH(global_sum, 4, 1) {
  if (BUG) *out += in[I]; // global_sum: race
  else atomicAdd(out, in[I]);
}

LAUNCH(stencil_in_place, 4, 32) {
  int sum = in[I] + in[I + 32];
  (BUG ? in : out)[I] = sum; // stencil_in_place: race
}

LAUNCH(rewritten_input, 2, 32) {
  if (blockIdx.x == 0) out[T] = in[T];
  else in[T + (BUG ? 0 : 32)] = T + (BUG ? 1 : 33); // rewritten_input: race
}

LAUNCH(narrow_atomic, 2, 32) {
  if (BUG) atomicAdd_block(out, 1); // narrow_atomic: race
  else atomicAdd(out, 1);
}

LAUNCH(last_block, 8, 64) {
  __shared__ bool is_last;
  in[I] = T;
  if (!BUG) __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicInc((unsigned *)out, 8) == 7;
  __syncthreads();
  if (is_last) out[1 + T] = in[8 * T]; // last_block: race
}

LAUNCH(narrow_fence, 2, 1) {
  volatile int *flag = out;
  if (blockIdx.x == 1) {
    *in = 42;
    BUG ? __threadfence_block() : __threadfence();
    *flag = 1;
  } else {
    while (!*flag) {}
    __threadfence();
    out[1] = *in; // narrow_fence: race
  }
}

LAUNCH(no_acquire, 2, 1) {
  if (blockIdx.x == 0) {
    *in = 42;
    asm volatile("st.release.gpu.u32 [%0], 1;" ::"l"(out) : "memory");
    return;
  }
  for (int flag = 0; !flag;) {
    if (BUG) asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(flag) : "l"(out) : "memory");
    else asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(flag) : "l"(out) : "memory");
  }
  out[1] = *in; // no_acquire: race
}

LAUNCH(unfenced_lock, 3, 4) {
  while (atomicCAS(out, 0, 1)) {}
  __threadfence();
  *in += 1; // unfenced_lock: race
  if (!BUG) __threadfence();
  atomicExch(out, 0);
}

KERNEL(no_grid_sync, int *in, int *out) {
  in[I] = T;
  BUG ? __syncthreads() : cooperative_groups::this_grid().sync();
  out[I] = in[(I + 64) % 128]; // no_grid_sync: race
}
SCENE(no_grid_sync) {
  int *in = zeros(128), *out = zeros(128);
  void *arguments[] = {&in, &out};
  cudaLaunchCooperativeKernel((void *)EITHER(no_grid_sync), 2, 64, arguments);
}

template <bool BUG> __global__ void __cluster_dims__(2) no_cluster_sync(int *out) {
  __shared__ int tile[32];
  auto cluster = cooperative_groups::this_cluster();
  tile[T] = 0;
  cluster.sync();
  tile[T] = I;
  BUG ? __syncthreads() : cluster.sync();
  out[I] = cluster.map_shared_rank(tile, blockIdx.x ^ 1)[T]; // no_cluster_sync: race
  cluster.sync();
}
SCENE(no_cluster_sync) { EITHER(no_cluster_sync)<<<2, 32>>>(zeros(64)); }

// Barriers

LAUNCH(skipped_barrier, 1, 64) {
  if (!BUG && T >= 48) return;
  if (!BUG || in[T] <= 16) __syncthreads(); // skipped_barrier: barrier
  out[T] = T;
}

LAUNCH(lanes_leave, 1, 96) {
  if (T >= (BUG ? 48 : 64)) {
    in[T] = 0;
    return;
  }
  __syncthreads(); // lanes_leave: barrier
  out[T] = T;
}

LAUNCH(short_last_tile, 1, 64) {
  __shared__ int sums[64];
  sums[T] = 0;
  for (int at = T; at < in[127] + T; at += 64) {
    if (at < in[99]) {
      sums[T] += in[at];
      if (BUG) __syncthreads(); // short_last_tile: barrier
    }
    if (!BUG) __syncthreads();
  }
  if (T == 0) *out = sums[0];
}

template <bool BUG> __device__ __noinline__ void wait_in_callee(int *in) {
  if (!BUG || in[T] <= 32) __syncthreads(); // barrier_in_callee: barrier
}
LAUNCH(barrier_in_callee, 1, 64) {
  wait_in_callee<BUG>(in);
  out[T] = T;
}

LAUNCH(two_barriers, 1, 64) {
  if (BUG ? T % 2 : in[0]) {
    out[T] = 1;
    __syncthreads(); // two_barriers: barrier
    out[T + 64] = 2;
  } else {
    in[T + 64] = 3;
    asm volatile("bar.sync 0; // the other" ::: "memory");
    in[T + 128] = 4;
  }
}

LAUNCH(full_mask_in_branch, 1, 32) {
  unsigned odd = 0;
  if (in[T] <= 20) odd = __ballot_sync(BUG ? ~0u : 0xFFFFF, in[T] % 2); // full_mask_in_branch: barrier
  out[T] = odd;
}

LAUNCH(not_in_mask, 1, 32) {
  if (T < 16 + BUG) __syncwarp(0xFFFF); // not_in_mask: barrier
  out[T] = T;
}

// Asynchronous copies and mbarriers

__device__ unsigned in_shared(void *pointer) { return __cvta_generic_to_shared(pointer); }
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define COPY_ASYNC(to, from) ASM("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(in_shared(to)), "l"(from))

__device__ void wait_for(long long *mbarrier, int parity) {
  for (int done = 0; !done;)
    ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(done) : "r"(in_shared(mbarrier)), "r"(parity));
}

LAUNCH(no_wait, 1, 32) {
  __shared__ int tile[32];
  COPY_ASYNC(tile + T, in + T);
  if (!BUG) ASM("cp.async.wait_all;" ::);
  __syncthreads();
  out[T] = tile[T]; // no_wait: race
}

LAUNCH(wrong_group, 1, 32) {
  __shared__ int tile[2][32];
  for (int n = 0; n < 2; n++) {
    COPY_ASYNC(&tile[n][T], in + 32 * n + T);
    ASM("cp.async.commit_group;" ::);
  }
  ASM("cp.async.wait_group 1;" ::);
  out[T] = tile[BUG][T]; // wrong_group: race
  ASM("cp.async.wait_group 0;" ::);
}

LAUNCH(barrier_before_wait, 1, 64) {
  __shared__ int tile[64];
  COPY_ASYNC(tile + T, in + T);
  if (BUG) __syncthreads();
  ASM("cp.async.wait_all;" ::);
  if (!BUG) __syncthreads();
  out[T] = tile[63 - T]; // barrier_before_wait: race
}

LAUNCH(early_arrival, 1, 64) {
  __shared__ int tile[64];
  __shared__ long long mbarrier;
  if (T == 0) ASM("mbarrier.init.shared.b64 [%0], 64;" ::"r"(in_shared(&mbarrier)));
  __syncthreads();
  if (!BUG) tile[T] = in[T];
  ASM("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(in_shared(&mbarrier)));
  if (BUG) tile[T] = in[T];
  wait_for(&mbarrier, 0);
  out[T] = tile[63 - T]; // early_arrival: race
}

LAUNCH(no_bulk_wait, 1, 64) {
  __shared__ alignas(16) int tile[64];
  __shared__ long long mbarrier;
  if (T == 0) {
    ASM("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(in_shared(&mbarrier)));
    ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::"r"(in_shared(&mbarrier)));
    ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(
        in_shared(tile)), "l"(in), "r"(in_shared(&mbarrier)));
  }
  __syncthreads();
  if (!BUG) wait_for(&mbarrier, 0);
  out[T] = tile[T]; // no_bulk_wait: race
}

LAUNCH(bulk_source_reused, 1, 1) {
  __shared__ alignas(16) int tile[4];
  for (int n = 0; n < 2; n++) {
    *(int4 *)tile = ((int4 *)in)[n]; // bulk_source_reused: race
    ASM("fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16;" ::"l"(out + 4 * n),
        "r"(in_shared(tile)));
    ASM("cp.async.bulk.commit_group;" ::);
    if (BUG) ASM("cp.async.bulk.wait_group.read 1;" ::);
    else ASM("cp.async.bulk.wait_group.read 0;" ::);
  }
}

LAUNCH(async_source_reused, 1, 32) {
  __shared__ int tile[32];
  COPY_ASYNC(tile + T, in + T);
  if (!BUG) ASM("cp.async.wait_all;" ::);
  in[T] = 0; // async_source_reused: race
  ASM("cp.async.wait_all;" ::);
  out[T] = tile[T];
}

// Many blocks, of which only a late one goes wrong. By then the checker has learnt to trust the early ones.

LAUNCH(late_block_in_shared, 500, 64) {
  __shared__ int tile[64];
  tile[T] = in[T];
  __syncthreads();
  int other = tile[63 - T];
  if (!BUG || blockIdx.x != 499) __syncthreads();
  tile[T] = other; // late_block_in_shared: race
  __syncthreads();
  if (blockIdx.x == 7) out[T] = tile[(T + 1) % 64];
}

KERNEL(late_block_in_global, int *out) {
  out[BUG && blockIdx.x == 499 ? 32 * 3 + T : I] = I; // late_block_in_global: race
}
SCENE(late_block_in_global) { EITHER(late_block_in_global)<<<500, 32>>>(zeros(16000)); }

LAUNCH(in_place_with_neighbour, 1, 64) {
  int first = in[BUG ? 0 : 64];
  in[T] += first; // in_place_with_neighbour: race
}

LAUNCH(odd_bytes_in_blocks, 9, 33) {
  ((char *)out)[blockIdx.x * (33 - BUG) + T] = 1 + I; // odd_bytes_in_blocks: race
}

// Streams, and the host's calls

static cudaStream_t new_stream(unsigned flags = cudaStreamDefault) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

KERNEL(no_event, int *in, int *out) { out[T] = in[T]; } // no_event: stream-race
SCENE(no_event) {
  cudaStream_t first = new_stream(), second = new_stream();
  int *middle = zeros(32), *out = zeros(32);
  cudaEvent_t event;
  cudaEventCreate(&event);
  fill<<<1, 32, 0, first>>>(middle, 3);
  cudaEventRecord(event, first);
  if (!bug) cudaStreamWaitEvent(second, event);
  EITHER(no_event)<<<1, 32, 0, second>>>(middle, out);
}

KERNEL(interleaved, int *out, int first) { out[2 * T + first] = T; } // interleaved: stream-race
SCENE(interleaved) {
  int *out = zeros(66);
  EITHER(interleaved)<<<1, 32, 0, new_stream()>>>(out, 0);
  EITHER(interleaved)<<<1, 32, 0, new_stream()>>>(out, bug ? 2 : 1);
}

KERNEL(early_download, int *out) { out[T] = T; } // early_download: stream-race
SCENE(early_download) {
  int *out = fresh(32), host[32];
  EITHER(early_download)<<<1, 32, 0, new_stream(bug ? cudaStreamNonBlocking : cudaStreamDefault)>>>(out);
  cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
}

KERNEL(early_memset, int *in, int *out) { out[T] = in[T]; } // early_memset: stream-race
SCENE(early_memset) {
  int *in = numbers(32), *out = fresh(32);
  cudaStream_t first = new_stream(), second = new_stream();
  EITHER(early_memset)<<<1, 32, 0, first>>>(in, out);
  if (!bug) cudaStreamSynchronize(first);
  cudaMemsetAsync(in, 0, 128, second);
}

KERNEL(same_upload_again, int *in, int *out) { out[T] = in[T]; } // same_upload_again: stream-race
SCENE(same_upload_again) {
  int *in = zeros(32), *out = fresh(32);
  cudaStream_t first = new_stream();
  EITHER(same_upload_again)<<<1, 32, 0, first>>>(in, out);
  if (!bug) cudaStreamSynchronize(first);
  cudaStreamDestroy(first);
  cudaMemsetAsync(in, 0, 128, new_stream());
}

KERNEL(early_free, int *out) { out[T] = T; } // early_free: stream-race
SCENE(early_free) {
  cudaStream_t first = new_stream(), second = new_stream();
  int *out;
  cudaMallocAsync(&out, 128, first);
  cudaStreamSynchronize(first);
  EITHER(early_free)<<<1, 32, 0, first>>>(out);
  cudaFreeAsync(out, bug ? second : first);
}

// Graphs. The last node waits for both branches, or for one only.

KERNEL(missing_edge, int *in, int *out) { out[T] = in[T] + in[T + 32]; } // missing_edge: stream-race
SCENE(missing_edge) {
  cudaStream_t trunk = new_stream(), branch = new_stream();
  int *middle = zeros(64), *out = zeros(32);
  cudaEvent_t fork, join;
  cudaEventCreate(&fork), cudaEventCreate(&join);
  cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(middle, 1, 256, trunk);
  cudaEventRecord(fork, trunk), cudaStreamWaitEvent(branch, fork);
  fill<<<1, 32, 0, branch>>>(middle + 32, 2);
  fill<<<1, 32, 0, trunk>>>(middle, 3);
  cudaEventRecord(join, branch);
  if (!bug) cudaStreamWaitEvent(trunk, join);
  EITHER(missing_edge)<<<1, 32, 0, trunk>>>(middle, out);
  cudaStreamWaitEvent(trunk, join);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamEndCapture(trunk, &graph), cudaGraphInstantiate(&executable, graph);
  for (int n = 0; n < 2; n++) cudaGraphLaunch(executable, trunk);
}

KERNEL(after_child_graph, int *out) { out[T] += 1; } // after_child_graph: stream-race
SCENE(after_child_graph) {
  int *out = zeros(64);
  cudaGraph_t graph, child;
  cudaGraphNode_t node, empty, last;
  cudaGraphCreate(&graph, 0), cudaGraphCreate(&child, 0);
  for (int half = 0; half < 2; half++) {
    cudaMemsetParams filling = {out + 32 * half, 0, 7, 4, 32, 1};
    cudaGraphAddMemsetNode(&node, child, nullptr, 0, &filling);
  }
  cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, child);
  cudaGraphAddEmptyNode(&empty, graph, bug ? nullptr : &node, !bug);
  void *arguments[] = {&out};
  cudaKernelNodeParams kernel = {(void *)EITHER(after_child_graph), 1, 64, 0, arguments};
  cudaGraphAddKernelNode(&last, graph, &empty, 1, &kernel);
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, 0);
}

// Library calls

#define CUBLAS(name) ((int (*)(...))dlsym(dlopen("libcublas.so.13", RTLD_NOW), #name))
static void *handle() {
  static void *made;
  if (!made) CUBLAS(cublasCreate_v2)(&made);
  return made;
}
static const float ONE = 1;
enum { LOWER, UPPER };

KERNEL(input_overwritten, int *in) { in[T] = T; } // input_overwritten: stream-race
SCENE(input_overwritten) {
  int *in = zeros(32), *out = zeros(32);
  cudaStream_t first = new_stream(), second = new_stream();
  CUBLAS(cublasSetStream_v2)(handle(), first);
  CUBLAS(cublasSaxpy_v2)(handle(), 32, &ONE, in, 1, out, 1);
  EITHER(input_overwritten)<<<1, 32, 0, bug ? second : first>>>(in);
  CUBLAS(cublasSetStream_v2)(handle(), nullptr);
}

SCENE(other_triangle) {
  float *matrix = (float *)fresh(4), *x = (float *)fresh(2), *y = (float *)zeros(2), values[] = {1, 2};
  cudaMemcpy(x, values, 8, cudaMemcpyHostToDevice);
  cudaMemcpy(matrix, values, 8, cudaMemcpyHostToDevice), cudaMemcpy(matrix + 3, values, 4, cudaMemcpyHostToDevice);
  int half = bug ? UPPER : LOWER;
  CUBLAS(cublasSsymv_v2)(handle(), half, 2, &ONE, matrix, 2, x, 1, &ONE, y, 1); // other_triangle: uninitialised
}

SCENE(tall_pitched_copy) {
  static int host[64][8];
  int *memory = zeros(16 * 16);
  cudaMemcpy2D(host, 32, memory, 64, 32, 16 + bug, cudaMemcpyDeviceToHost); // tall_pitched_copy: out-of-bounds
}

SCENE(long_copy) {
  static int host[1024];
  cudaMemcpy(fresh(100), host, bug ? sizeof host : 400, cudaMemcpyHostToDevice); // long_copy: out-of-bounds
}

SCENE(double_free) {
  int *memory;
  cudaMalloc(&memory, 256);
  for (int n = 0; n <= bug; n++) cudaFree(memory); // double_free: use-after-free
}

SCENE(inner_free) {
  int *memory = fresh(64);
  if (bug) cudaFree(memory + 1); // inner_free: out-of-bounds
}

SCENE(never_freed) {
  int *memory;
  cudaMalloc(&memory, 1000); // never_freed: leak
  if (!bug) cudaFree(memory);
}
