// An array that a surface writes and a texture reads, and a texture over linear memory.
// launches: 2
// record: --examine reachable
#include "common.h"

const unsigned W = 48, H = 32;

__global__ void paint(cudaSurfaceObject_t surface) {
    unsigned old = surf2Dread<unsigned>(surface, 4 * threadIdx.x, blockIdx.x);
    surf2Dwrite(3 * old, surface, 4 * threadIdx.x, blockIdx.x);
}

__global__ void sample(unsigned *out, cudaTextureObject_t image, cudaTextureObject_t line) {
    out[THREAD] =
        tex2D<unsigned>(image, threadIdx.x + 1.5f, blockIdx.x + .5f) + tex1Dfetch<unsigned>(line, THREAD);
}

int main() {
    cudaChannelFormatDesc format = cudaCreateChannelDesc<unsigned>();
    cudaResourceDesc array = {cudaResourceTypeArray}, linear = {cudaResourceTypeLinear};
    CHECK(cudaMallocArray(&array.res.array.array, &format, W, H, cudaArraySurfaceLoadStore));
    CHECK(cudaMemcpy2DToArray(array.res.array.array, 0, 0, counting(W * H), 4 * W, 4 * W, H,
                              cudaMemcpyDefault));
    linear.res.linear = {counting(W * H, 1000), format, 4 * W * H};
    cudaTextureDesc sampling = {{cudaAddressModeClamp, cudaAddressModeClamp}};
    cudaSurfaceObject_t surface;
    cudaTextureObject_t image, line;
    CHECK(cudaCreateSurfaceObject(&surface, &array));
    CHECK(cudaCreateTextureObject(&image, &array, &sampling, nullptr));
    CHECK(cudaCreateTextureObject(&line, &linear, &sampling, nullptr));
    unsigned *out = device_array<unsigned>(W * H);
    paint<<<H, W>>>(surface);
    sample<<<H, W>>>(out, image, line);
    verify("sampled", out, W * H, [](unsigned i) { return 3 * (i % W == W - 1 ? i : i + 1) + 1000 + i; });
    CHECK(cudaDestroySurfaceObject(surface));
    CHECK(cudaDestroyTextureObject(image));
    CHECK(cudaFreeArray(array.res.array.array));
}
