// As much of CUDA's wmma interface as amdgpu.cu uses, on clang's builtins. A fragment is in the unit's own layout,
// and belongs to a whole wave.
typedef _Float16 half;

#if defined(__GFX11__)
constexpr int WAVE = 32, FACTORS = 16, ROW_STEP = 2;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#elif defined(__GFX12__)
constexpr int WAVE = 32, FACTORS = 8, ROW_STEP = 1;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#else
constexpr int WAVE = 64, FACTORS = 4, ROW_STEP = 1;
#define MULTIPLY(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#endif

namespace wmma {

constexpr int SUMS = 256 / WAVE;
enum Use { matrix_a, matrix_b, accumulator };
enum Layout { row_major, col_major, mem_row_major };

template <Use use, int M, int N, int K, class T, Layout = mem_row_major>
struct fragment {
    typedef T Vector __attribute__((ext_vector_type(use == accumulator ? SUMS : FACTORS), aligned(use == accumulator || FACTORS > 4 ? 16 : 8)));
    Vector x;
};

template <class Sums>
__device__ void fill_fragment(Sums &sums, float value) {
    sums.x = value;
}

template <class Factor>
__device__ void load_matrix_sync(Factor &factor, const half *lines, int stride) {
    factor.x = *(const typename Factor::Vector *)(lines + threadIdx.x % 16 * stride + threadIdx.x % WAVE / 16 * FACTORS % 16);
}

template <class Sums, class A, class B>
__device__ void mma_sync(Sums &d, const A &a, const B &b, const Sums &c) {
    d.x = MULTIPLY(a.x, b.x, c.x);
}

template <class Sums>
__device__ void store_matrix_sync(float *rows, const Sums &sums, int stride, Layout) {
    int first = threadIdx.x % WAVE / 16 * (ROW_STEP == 1 ? SUMS : 1);
    for (int n = 0; n < SUMS; n++) rows[(first + n * ROW_STEP) * stride + threadIdx.x % 16] = sums.x[n];
}

}  // namespace wmma
