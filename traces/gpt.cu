// A two-layer GPT with generated weights, which writes a few tokens. Its products go through cuBLAS in the
// ways that real programs use it: TF32, strided batches, a fused bias and GELU, and bfloat16.
//
//     nvcc -arch=sm_90 gpt.cu -lcublas -lcublasLt -o gpt
//
// Activations are [token][channel], which cuBLAS sees as one column for each token.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int LAYERS = 2, HEADS = 2, CHANNELS = 64, HIDDEN = 128, CONTEXT = 16, VOCABULARY = 96;
constexpr int HEAD = CHANNELS / HEADS, PROMPT = 8, NEW_TOKENS = 2, WARP = 32;
constexpr float ONE = 1, ZERO = 0;

#define CHECK(call)                                                  \
    if (int status = (call)) {                                       \
        std::fprintf(stderr, "%s returned %d\n", #call, status);     \
        std::exit(1);                                                \
    }

__device__ float warp_sum(float value) {
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

__global__ void embed(float *x, const int *tokens, const float *words, const float *places) {
    int token = blockIdx.x, channel = threadIdx.x;
    x[token * CHANNELS + channel] = words[tokens[token] * CHANNELS + channel] + places[token * CHANNELS + channel];
}

// One warp for each token.
__global__ void layer_norm(float *out, const float *x, const float *gain) {
    const float *row = x + blockIdx.x * CHANNELS;
    float sum = 0, squares = 0;
    for (int c = threadIdx.x; c < CHANNELS; c += WARP) sum += row[c];
    float mean = warp_sum(sum) / CHANNELS;
    for (int c = threadIdx.x; c < CHANNELS; c += WARP) squares += (row[c] - mean) * (row[c] - mean);
    float scale = rsqrtf(warp_sum(squares) / CHANNELS + 1e-5f);
    for (int c = threadIdx.x; c < CHANNELS; c += WARP)
        out[blockIdx.x * CHANNELS + c] = (row[c] - mean) * scale * (1 + gain[c]);
}

// One warp for each query of each head, and one lane for each key.
__global__ void causal_softmax(float *scores, int count) {
    int query = blockIdx.x, key = threadIdx.x;
    float *row = scores + (blockIdx.y * CONTEXT + query) * CONTEXT;
    float score = key <= query ? row[key] : -INFINITY, top = score;
    for (int step = WARP / 2; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    float weight = __expf(score - top), total = warp_sum(weight);
    if (key < count) row[key] = weight / total;
}

__global__ void to_bfloat16(__nv_bfloat16 *out, const float *in) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    out[index] = __float2bfloat16(in[index]);
}

__global__ void exponentiate(float *logits) { logits[threadIdx.x] = expf(logits[threadIdx.x]); }

template <typename T> T *allocate(int count) {
    T *memory;
    CHECK(cudaMalloc(&memory, count * sizeof(T)));
    CHECK(cudaMemset(memory, 0, count * sizeof(T)));
    return memory;
}

float *generate(int count, float size) {
    static unsigned state = 1;
    std::vector<float> values(count);
    for (float &value : values) value = int(state = state * 1664525 + 1013904223) * (size / 2147483648.f);
    float *memory = allocate<float>(count);
    CHECK(cudaMemcpy(memory, values.data(), count * sizeof(float), cudaMemcpyHostToDevice));
    return memory;
}

struct Layer {
    float *gain1 = generate(CHANNELS, 0.1f), *qkv = generate(3 * CHANNELS * CHANNELS, 0.2f);
    float *mix = generate(CHANNELS * CHANNELS, 0.2f), *gain2 = generate(CHANNELS, 0.1f);
    float *up = generate(HIDDEN * CHANNELS, 0.2f), *bias = generate(HIDDEN, 0.1f);
    float *down = generate(CHANNELS * HIDDEN, 0.1f);
};

struct Model {
    cublasHandle_t blas;
    cublasLtHandle_t light;
    Layer layers[LAYERS];
    float *words = generate(VOCABULARY * CHANNELS, 0.3f), *places = generate(CONTEXT * CHANNELS, 0.3f);
    float *gain = generate(CHANNELS, 0.1f);
    float *x = allocate<float>(CONTEXT * CHANNELS), *normed = allocate<float>(CONTEXT * CHANNELS);
    float *qkv = allocate<float>(CONTEXT * 3 * CHANNELS), *scores = allocate<float>(HEADS * CONTEXT * CONTEXT);
    float *hidden = allocate<float>(CONTEXT * HIDDEN), *logits = allocate<float>(VOCABULARY);
    __nv_bfloat16 *short_words = allocate<__nv_bfloat16>(VOCABULARY * CHANNELS);
    __nv_bfloat16 *last = allocate<__nv_bfloat16>(CHANNELS);

    Model() {
        CHECK(cublasCreate(&blas));
        CHECK(cublasLtCreate(&light));
        CHECK(cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH));
        to_bfloat16<<<VOCABULARY, CHANNELS>>>(short_words, words);
    }

    // out = weights * in + keep * out
    void linear(float *out, const float *weights, const float *in, int outs, int ins, int count, float keep) {
        CHECK(cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, outs, count, ins, &ONE, weights, ins, in, ins, &keep, out,
                          outs));
    }

    void attend(const Layer &layer, int count) {
        const float scale = 1 / sqrtf(HEAD), *q = qkv, *k = qkv + CHANNELS, *v = qkv + 2 * CHANNELS;
        layer_norm<<<count, WARP>>>(normed, x, layer.gain1);
        linear(qkv, layer.qkv, normed, 3 * CHANNELS, CHANNELS, count, 0);
        CHECK(cublasSgemmStridedBatched(blas, CUBLAS_OP_T, CUBLAS_OP_N, count, count, HEAD, &scale, k, 3 * CHANNELS,
                                        HEAD, q, 3 * CHANNELS, HEAD, &ZERO, scores, CONTEXT, CONTEXT * CONTEXT,
                                        HEADS));
        causal_softmax<<<dim3(count, HEADS), WARP>>>(scores, count);
        CHECK(cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, HEAD, count, count, &ONE, v, 3 * CHANNELS,
                                        HEAD, scores, CONTEXT, CONTEXT * CONTEXT, &ZERO, normed, CHANNELS, HEAD,
                                        HEADS));
        linear(x, layer.mix, normed, CHANNELS, CHANNELS, count, 1);
    }

    void feed_forward(const Layer &layer, int count) {
        layer_norm<<<count, WARP>>>(normed, x, layer.gain2);
        cublasLtMatmulDesc_t product;
        cublasLtMatrixLayout_t weights, in, out;
        cublasOperation_t transposed = CUBLAS_OP_T;
        cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_GELU_BIAS;
        CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
        CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
        CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
        CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &layer.bias, sizeof(void *)));
        CHECK(cublasLtMatrixLayoutCreate(&weights, CUDA_R_32F, CHANNELS, HIDDEN, CHANNELS));
        CHECK(cublasLtMatrixLayoutCreate(&in, CUDA_R_32F, CHANNELS, count, CHANNELS));
        CHECK(cublasLtMatrixLayoutCreate(&out, CUDA_R_32F, HIDDEN, count, HIDDEN));
        CHECK(cublasLtMatmul(light, product, &ONE, layer.up, weights, normed, in, &ZERO, hidden, out, hidden, out,
                             nullptr, nullptr, 0, 0));
        for (cublasLtMatrixLayout_t layout : {weights, in, out}) CHECK(cublasLtMatrixLayoutDestroy(layout));
        CHECK(cublasLtMatmulDescDestroy(product));
        linear(x, layer.down, hidden, CHANNELS, HIDDEN, count, 1);
    }

    // The likeliest next token, and its probability.
    int predict(const int *tokens, int count, float *probability) {
        embed<<<count, CHANNELS>>>(x, tokens, words, places);
        for (const Layer &layer : layers) {
            attend(layer, count);
            feed_forward(layer, count);
        }
        layer_norm<<<1, WARP>>>(normed, x + (count - 1) * CHANNELS, gain);
        to_bfloat16<<<1, CHANNELS>>>(last, normed);
        CHECK(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, VOCABULARY, 1, CHANNELS, &ONE, short_words, CUDA_R_16BF,
                           CHANNELS, last, CUDA_R_16BF, CHANNELS, &ZERO, logits, CUDA_R_32F, VOCABULARY,
                           CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
        exponentiate<<<1, VOCABULARY>>>(logits);
        int best;
        float total;
        CHECK(cublasIsamax(blas, VOCABULARY, logits, 1, &best));
        CHECK(cublasSasum(blas, VOCABULARY, logits, 1, &total));
        CHECK(cublasGetVector(1, sizeof(float), logits + best - 1, 1, probability, 1));
        *probability /= total;
        return best - 1;
    }
};

int main() {
    Model model;
    int tokens[CONTEXT] = {3, 14, 15, 92, 65, 35, 89, 79}, *on_device = allocate<int>(CONTEXT);
    for (int count = PROMPT; count < PROMPT + NEW_TOKENS; count++) {
        float probability;
        CHECK(cublasSetVector(count, sizeof(int), tokens, 1, on_device, 1));
        tokens[count] = model.predict(on_device, count, &probability);
        std::printf("token %d, probability %.2f\n", tokens[count], probability);
    }
    CHECK(cudaDeviceSynchronize());
    CHECK(cublasLtDestroy(model.light));
    CHECK(cublasDestroy(model.blas));
}
