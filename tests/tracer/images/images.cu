// One kernel whose code differs from one architecture to the next, with each kind of variable.
struct Pair {
    char tag;
    double value;
};

__device__ int plain[4];
__constant__ float scale = 2;
__managed__ int managed;

template <class T> __global__ void mark(T *out, char flag, Pair pair) {
#ifdef __CUDA_ARCH__
    *out = (__CUDA_ARCH__ + 7000) * scale + plain[flag] + pair.value + managed;
#endif
}

template __global__ void mark(float *, char, Pair);
