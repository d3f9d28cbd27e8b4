// Products as programs write them. Each warp has a 32 by 32 result of its own, of the same A and B.
// Elements are small integers, so that every order of additions gives the same sums.
#include <cuda_bf16.h>
#include <mma.h>

#include <type_traits>

using namespace nvcuda::wmma;

constexpr int SIDE = 32, DEPTH = 64;

#define KERNEL(name) extern "C" __global__ void name(const int* a, const int* b, int* out, int depth)

__device__ int warp() { return (threadIdx.y * blockDim.x + threadIdx.x) / 32; }
__device__ int lane() { return (threadIdx.y * blockDim.x + threadIdx.x) % 32; }

// `lines` are SIDE by DEPTH. Their copy is too, or is transposed.
template <class T>
__device__ void stage(T* copy, const int* lines, bool transposed) {
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < SIDE * DEPTH; i += blockDim.x * blockDim.y)
        copy[transposed ? i % DEPTH * SIDE + i / DEPTH : i] = T(float(lines[i]));
    __syncthreads();
}

// With `Apart`, each warp goes its own way: warp w takes the first `depth - 16 * w` of each line.
template <int M, int N, class T, class Sum, class LayoutA, class LayoutB, bool Apart = false>
__device__ void by_fragments(const int* a, const int* b, int* out, int depth) {
    constexpr bool TURN_A = std::is_same_v<LayoutA, col_major>, TURN_B = std::is_same_v<LayoutB, row_major>;
    __shared__ __align__(32) T rows[SIDE * DEPTH], columns[SIDE * DEPTH];
    __shared__ __align__(32) Sum results[3][SIDE * SIDE];
    stage(rows, a, TURN_A), stage(columns, b, TURN_B);
    fragment<accumulator, M, N, 16, Sum> sums[SIDE / M][SIDE / N];
    for (auto& row : sums)
        for (auto& sum : row) fill_fragment(sum, Sum(float(warp())));
#pragma unroll 1
    for (int k = 0; k < depth; k += 16) {
        if (Apart && k >= depth - 16 * warp()) continue;
        for (int m = 0; m < SIDE / M; m++)
            for (int n = 0; n < SIDE / N; n++) {
                fragment<matrix_a, M, N, 16, T, LayoutA> x;
                fragment<matrix_b, M, N, 16, T, LayoutB> y;
                load_matrix_sync(x, rows + (TURN_A ? k * SIDE + m * M : m * M * DEPTH + k), TURN_A ? SIDE : DEPTH);
                load_matrix_sync(y, columns + (TURN_B ? k * SIDE + n * N : n * N * DEPTH + k), TURN_B ? SIDE : DEPTH);
                mma_sync(sums[m][n], x, y, sums[m][n]);
            }
    }
    for (int m = 0; m < SIDE / M; m++)
        for (int n = 0; n < SIDE / N; n++)
            store_matrix_sync(results[warp()] + m * M * SIDE + n * N, sums[m][n], SIDE, mem_row_major);
    __syncwarp();
    for (int i = lane(); i < SIDE * SIDE; i += 32) out[warp() * SIDE * SIDE + i] = float(results[warp()][i]);
}

KERNEL(wmma_plain) { by_fragments<16, 16, half, float, row_major, col_major>(a, b, out, depth); }
KERNEL(wmma_turned) { by_fragments<16, 16, half, half, col_major, row_major>(a, b, out, depth); }
KERNEL(wmma_tall) { by_fragments<32, 8, __nv_bfloat16, float, row_major, row_major>(a, b, out, depth); }
KERNEL(wmma_wide) { by_fragments<8, 32, signed char, int, row_major, col_major>(a, b, out, depth); }
KERNEL(wmma_apart) { by_fragments<16, 16, half, float, row_major, col_major, true>(a, b, out, depth); }

__device__ void load_four(unsigned (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(unsigned(__cvta_generic_to_shared(row))));
}

#define MULTIPLY(Sum, kind, form)                                                                      \
    __device__ void multiply(Sum(&d)[4], const unsigned(&x)[4], const unsigned* y) {                   \
        asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                           \
            : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));                       \
    }
MULTIPLY(float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MULTIPLY(int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")

// `between(sum, its register)` may do anything to each sum after each step.
template <class T, class Sum, class Between>
__device__ void by_registers(const int* a, const int* b, int* out, int depth, Between between) {
    constexpr int STEP = 32 / sizeof(T);
    __shared__ __align__(16) T rows[SIDE * DEPTH], columns[SIDE * DEPTH];
    stage(rows, a, false), stage(columns, b, false);
    Sum sums[2][4][4];
    for (int i = 0; i < 32; i++) sums[i / 16][i / 4 % 4][i % 4] = warp();
#pragma unroll 1
    for (int k = 0; k < depth; k += STEP) {
        unsigned x[2][4], y[2][4];
        for (int n = 0; n < 2; n++) {
            load_four(x[n], rows + (16 * n + lane() % 16) * DEPTH + k + lane() / 16 * STEP / 2);
            load_four(y[n], columns + (16 * n + lane() / 16 * 8 + lane() % 8) * DEPTH + k + lane() / 8 % 2 * STEP / 2);
        }
        for (int n = 0; n < 4; n++)
            for (int m = 0; m < 2; m++) multiply(sums[m][n], x[m], y[n / 2] + n % 2 * 2);
        for (int i = 0; i < 32; i++) between(sums[i / 16][i / 4 % 4][i % 4], i % 4);
    }
    for (int i = 0; i < 32; i++) {
        int row = i / 16 * 16 + i / 2 % 2 * 8 + lane() / 4, column = i / 4 % 4 * 8 + lane() % 4 * 2 + i % 2;
        out[(warp() * SIDE + row) * SIDE + column] = sums[i / 16][i / 4 % 4][i % 4];
    }
}

KERNEL(mma_halves) { by_registers<half, float>(a, b, out, depth, [](float&, int) {}); }
KERNEL(mma_bytes) { by_registers<signed char, int>(a, b, out, depth, [](int&, int) {}); }

// Each step adds its row's number, modulo 16, to each sum.
KERNEL(mma_touched) {
    by_registers<half, float>(a, b, out, depth, [](float& sum, int i) { sum += i / 2 * 8 + lane() / 4; });
}
