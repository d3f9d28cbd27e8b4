// The kernels of cpu_device.py. This file is both OpenCL C and CUDA.
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define SHARED __shared__
#define SYNC() __syncthreads()
#define TX threadIdx.x
#define TY threadIdx.y
#define BX blockIdx.x
#define BY blockIdx.y
#define GX (blockIdx.x * blockDim.x + threadIdx.x)
#define GY (blockIdx.y * blockDim.y + threadIdx.y)
#define THREADS (gridDim.x * blockDim.x)
#define atomic_add atomicAdd
#else
#define KERNEL __kernel void
#define GLOBAL __global
#define SHARED __local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define TX get_local_id(0)
#define TY get_local_id(1)
#define BX get_group_id(0)
#define BY get_group_id(1)
#define GX get_global_id(0)
#define GY get_global_id(1)
#define THREADS get_global_size(0)
#endif

KERNEL streaming(GLOBAL float *out, GLOBAL const float *x, GLOBAL const float *y, int n) {
    int i = GX;
    if (i < n) out[i] = 3.0f * x[i] + y[i];
}

KERNEL stencil(GLOBAL float *out, GLOBAL const float *in, int n) {
    int x = GX, y = GY, i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
        out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

KERNEL matmul(GLOBAL float *out, GLOBAL const float *a, GLOBAL const float *b, int n) {
    SHARED float left[16][16], right[16][16];
    int x = GX, y = GY;
    float sum = 0;
    for (int step = 0; step < n; step += 16) {
        left[TY][TX] = a[y * n + step + TX];
        right[TY][TX] = b[(step + TY) * n + x];
        SYNC();
#pragma unroll
        for (int k = 0; k < 16; k++) sum += left[TY][k] * right[k][TX];
        SYNC();
    }
    out[y * n + x] = sum;
}

KERNEL reduction(GLOBAL float *out, GLOBAL const float *in, int n) {
    SHARED float sums[256];
    int i = GX, t = TX;
    sums[t] = i < n ? in[i] : 0;
    SYNC();
    for (int step = 128; step > 0; step /= 2) {
        if (t < step) sums[t] += sums[t + step];
        SYNC();
    }
    if (t == 0) out[BX] = sums[0];
}

KERNEL softmax(GLOBAL float *out, GLOBAL const float *in, int n) {
    SHARED float parts[128];
    int t = TX, row = BX * n;
    float most = -1e30f, sum = 0;
    for (int i = t; i < n; i += 128) most = fmax(most, in[row + i]);
    parts[t] = most;
    SYNC();
    for (int step = 64; step > 0; step /= 2) {
        if (t < step) parts[t] = fmax(parts[t], parts[t + step]);
        SYNC();
    }
    most = parts[0];
    SYNC();
    for (int i = t; i < n; i += 128) sum += out[row + i] = exp(in[row + i] - most);
    parts[t] = sum;
    SYNC();
    for (int step = 64; step > 0; step /= 2) {
        if (t < step) parts[t] += parts[t + step];
        SYNC();
    }
    float scale = 1 / parts[0];
    for (int i = t; i < n; i += 128) out[row + i] *= scale;
}

KERNEL histogram(GLOBAL unsigned *out, GLOBAL const unsigned char *in, int n) {
    SHARED unsigned bins[256];
    bins[TX] = 0;
    SYNC();
    for (int i = GX; i < n; i += THREADS) atomic_add(&bins[in[i]], 1);
    SYNC();
    atomic_add(&out[TX], bins[TX]);
}

// Bitonic, 512 keys to a block.
KERNEL sort(GLOBAL unsigned *out, GLOBAL const unsigned *in) {
    SHARED unsigned keys[512];
    unsigned t = TX, first = BX * 512;
    keys[t] = in[first + t];
    keys[t + 256] = in[first + t + 256];
    for (unsigned size = 2; size <= 512; size *= 2) {
        for (unsigned stride = size / 2; stride > 0; stride /= 2) {
            SYNC();
            unsigned low = 2 * t - (t & (stride - 1)), a = keys[low], b = keys[low + stride];
            if ((a > b) == ((low & size) == 0)) keys[low] = b, keys[low + stride] = a;
        }
    }
    SYNC();
    out[first + t] = keys[t];
    out[first + t + 256] = keys[t + 256];
}

// The steps of the Collatz sequence, which differ widely between neighbours.
KERNEL divergent(GLOBAL unsigned *out, int n) {
    unsigned i = GX, value = i + 1, steps = 0;
    if (i >= n) return;
    for (; value > 1 && steps < 1000; steps++) value = value & 1 ? 3 * value + 1 : value / 2;
    out[i] = steps;
}
