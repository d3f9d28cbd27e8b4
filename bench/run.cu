// The workloads of bench/run.py. Each argument names one, which prints its name, the seconds that one repeat of it
// took at best, and a result.
#include <cuda_fp16.h>
#include <mma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <vector>

#ifdef WITH_CUBLAS
#include <cublas_v2.h>
#endif

enum { SIDE = 4096, ELEMENTS = SIDE * SIDE, COPY_BYTES = 64 << 20, ROUNDS = 3 };

static void check(int status) {
    if (status) fprintf(stderr, "a call failed with status %d\n", status), exit(1);
}

// The first round is not timed: it compiles, and wakes the GPU.
template <class Work>
static double best_seconds(int repeats, Work work) {
    double best = 1e9;
    for (int round = 0; round <= ROUNDS; round++) {
        auto start = std::chrono::steady_clock::now();
        for (int n = round ? repeats : repeats / 10 + 1; n; n--) work();
        check(cudaDeviceSynchronize());
        std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        if (round && taken.count() < best) best = taken.count();
    }
    check(cudaGetLastError());
    return best / repeats;
}

template <class T>
__global__ void fill(T *values) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = (i * 2654435761u >> 24) / 256.0f;
}

template <class T>
static T *filled(int count) {
    T *values;
    check(cudaMalloc(&values, count * sizeof(T)));
    fill<<<count / 256, 256>>>(values);
    return values;
}

static double sampled(const float *values) {
    std::vector<float> row(SIDE);
    check(cudaMemcpy(row.data(), values + 1234 * SIDE, SIDE * sizeof(float), cudaMemcpyDeviceToHost));
    double sum = 0;
    for (float value : row) sum += value;
    return sum;
}

__global__ void nothing() {}

__global__ void gelu(const float4 *in, float4 *out) {
    auto one = [](float x) { return 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x))); };
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 x = in[i];
    out[i] = {one(x.x), one(x.y), one(x.z), one(x.w)};
}

// A block makes 64 by 64 elements, and each of its four warps a quarter of those.
__global__ void wmma_gemm(const half *a, const half *b, float *c) {
    using namespace nvcuda::wmma;
    __shared__ __align__(32) half rows[64][40], columns[64][40];
    int top = threadIdx.x / 64 * 32, left = threadIdx.x / 32 % 2 * 32;
    fragment<accumulator, 16, 16, 16, float> sums[2][2];
    for (int n = 0; n < 4; n++) fill_fragment(sums[n / 2][n % 2], 0);
    for (int start = 0; start < SIDE; start += 32) {
        for (int row = threadIdx.x / 4, k = threadIdx.x % 4 * 8; row < 64; row += 32) {
            *(int4 *)&rows[row][k] = *(const int4 *)&a[(blockIdx.y * 64 + row) * SIDE + start + k];
            *(int4 *)&columns[row][k] = *(const int4 *)&b[(blockIdx.x * 64 + row) * SIDE + start + k];
        }
        __syncthreads();
        for (int k = 0; k < 32; k += 16) {
            fragment<matrix_a, 16, 16, 16, half, row_major> x[2];
            fragment<matrix_b, 16, 16, 16, half, col_major> y[2];
            for (int n = 0; n < 2; n++) {
                load_matrix_sync(x[n], &rows[top + 16 * n][k], 40);
                load_matrix_sync(y[n], &columns[left + 16 * n][k], 40);
            }
            for (int n = 0; n < 4; n++) mma_sync(sums[n / 2][n % 2], x[n / 2], y[n % 2], sums[n / 2][n % 2]);
        }
        __syncthreads();
    }
    c += (blockIdx.y * 64 + top) * SIDE + blockIdx.x * 64 + left;
    for (int n = 0; n < 4; n++)
        store_matrix_sync(c + n / 2 * 16 * SIDE + n % 2 * 16, sums[n / 2][n % 2], SIDE, mem_row_major);
}

struct Timed {
    double seconds, result;
};

static int launch_count = 100000;

static Timed launch() {
    return {best_seconds(launch_count, [] { nothing<<<1, 1>>>(); }), 0};
}

static Timed graph() {
    cudaStream_t stream;
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int n = 0; n < 100; n++) nothing<<<1, 1, 0, stream>>>();
    check(cudaStreamEndCapture(stream, &captured));
    check(cudaGraphInstantiateWithFlags(&executable, captured, 0));
    return {best_seconds(launch_count / 100, [&] { cudaGraphLaunch(executable, stream); }), 0};
}

static Timed round_trip() {
    return {best_seconds(launch_count / 100, [] { nothing<<<1, 1>>>(), cudaStreamSynchronize(0); }), 0};
}

static Timed get_device() {
    int device = -1;
    double seconds = best_seconds(10 * launch_count, [&] { cudaGetDevice(&device); });
    return {seconds, double(device)};
}

static Timed last_error() { return {best_seconds(10 * launch_count, cudaGetLastError), 0}; }

static Timed copy(bool upload) {
    float *host, *device = filled<float>(ELEMENTS);
    check(cudaMallocHost(&host, COPY_BYTES));
    for (int i = 0; i < ELEMENTS; i++) host[i] = i % 7;
    double seconds = best_seconds(20, [&] {
        cudaMemcpyAsync(upload ? device : host, upload ? host : device, COPY_BYTES, cudaMemcpyDefault);
    });
    return {seconds, sampled(upload ? device : host)};
}

static Timed upload() { return copy(true); }

static Timed download() { return copy(false); }

static Timed wmma() {
    half *a = filled<half>(ELEMENTS), *b = filled<half>(ELEMENTS);
    float *c = filled<float>(ELEMENTS);
    double seconds = best_seconds(20, [&] { wmma_gemm<<<dim3(SIDE / 64, SIDE / 64), 128>>>(a, b, c); });
    return {seconds, sampled(c)};
}

static Timed activation() {
    float *in = filled<float>(4 * ELEMENTS), *out = filled<float>(4 * ELEMENTS);
    double seconds = best_seconds(100, [&] { gelu<<<ELEMENTS / 256, 256>>>((float4 *)in, (float4 *)out); });
    return {seconds, sampled(out)};
}

#ifdef WITH_CUBLAS
static Timed sgemm() {
    float *a = filled<float>(ELEMENTS), *b = filled<float>(ELEMENTS), *c = filled<float>(ELEMENTS), one = 1, zero = 0;
    cublasHandle_t blas;
    check(cublasCreate(&blas));
    double seconds = best_seconds(5, [&] {
        check(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one, a, SIDE, b, SIDE, &zero, c, SIDE));
    });
    return {seconds, sampled(c)};
}
#endif

int main(int count, char **arguments) {
    launch_count = atoi(arguments[1]);
    for (int n = 2; n < count; n++) {
#define WORKLOAD(name) \
    if (!strcmp(arguments[n], #name)) { \
        Timed timed = name(); \
        printf(#name " %g %.9g\n", timed.seconds, timed.result), fflush(stdout); \
    }
        WORKLOAD(launch) WORKLOAD(graph) WORKLOAD(round_trip) WORKLOAD(get_device) WORKLOAD(last_error)
        WORKLOAD(upload) WORKLOAD(download) WORKLOAD(wmma) WORKLOAD(activation)
#ifdef WITH_CUBLAS
        WORKLOAD(sgemm)
#endif
    }
}
