// Launches and a failure, each from a line that its comment names.
template <int N> __global__ void add(int *value) { *value += N; }
__global__ void clear(int *value) { *value = 0; }

static volatile int launched;

__attribute__((noinline)) void helper(int *value) {
    add<2><<<1, 1>>>(value); // helper
    launched = 1;
}

int main() {
    int *value;
    cudaMalloc(&value, sizeof *value);
    clear<<<1, 1>>>(value); // clear
    for (volatile int i = 0; i < 3; i = i + 1) {
        helper(value); // first
        helper(value); // second
    }
    return cudaSetDevice(99) == cudaSuccess; // failure
}
