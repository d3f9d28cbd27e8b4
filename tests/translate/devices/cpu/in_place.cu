// Kernels whose output overwrites what other threads read, with no barrier in between.
// Each takes one buffer and offsets into it, or two pointers that the test aims into one buffer.
#define KERNEL extern "C" __global__ void

__device__ int place() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A block for each row.
__device__ void product(int *out, const int *vector, const int *matrix, int width) {
    __shared__ int partial[32];
    int sum = 0;
    for (int n = threadIdx.x; n < width; n += blockDim.x) sum += matrix[blockIdx.x * width + n] * vector[n];
    sum = __reduce_add_sync(~0u, sum);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int n = 1; n < blockDim.x / 32; n++) sum += partial[n];
    out[blockIdx.x] = sum;
}

KERNEL plain_product(int *out, const int *vector, const int *matrix, int width) {
    product(out, vector, matrix, width);
}

KERNEL restricted_product(int *__restrict__ out, const int *__restrict__ vector, const int *matrix, int width) {
    product(out, vector, matrix, width);
}

KERNEL copy(int *out, const int *in, int count) {
    for (int n = place(); n < count; n += gridDim.x * blockDim.x) out[n] = in[n];
}

KERNEL reverse(int *out, const int *in, int count) { out[count - 1 - place()] = in[place()]; }

KERNEL subtract_first(int *out, const int *in, int count) { out[place()] = in[place()] - in[0]; }

KERNEL smooth(int *out, const int *in, int count) {
    int n = place();
    out[n] = in[max(n - 1, 0)] + in[n] + in[min(n + 1, count - 1)];
}

// What a thread has stored is there for it at once, and for its block after a barrier.
KERNEL read_back(int *out, const int *in, int count) {
    int n = place();
    out[n] = in[n] + 1;
    out[n] = 2 * in[n];
    __syncthreads();
    int other = in[n ^ 32];
    __syncthreads();
    out[n] = other;
}
