// The kernels of program.c.

// Its result tells which of the fatbin's PTX was run.
extern "C" __global__ void architecture(int *out) {
#ifdef __CUDA_ARCH__
    out[threadIdx.x] = __CUDA_ARCH__;
#endif
}

extern "C" __global__ void quantise(int *out, const int *in, int shift) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int scaled = in[i] * 3 + i;
    out[i] = max(scaled >> shift, -4000) ^ __popc(in[i]);
}

extern "C" __global__ void row_sums(float *out, const int *in, int width) {
    float sum = 0;
#pragma unroll 1
    for (int x = threadIdx.x; x < width; x += 32) sum += in[blockIdx.x * width + x] * 0.25f;
#pragma unroll
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (!threadIdx.x) out[blockIdx.x] = sum;
}

extern "C" __global__ void fetch(cudaTextureObject_t texture, int *out) {
    out[threadIdx.x] = tex2D<int>(texture, threadIdx.x, 0);
}
