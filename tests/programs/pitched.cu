// Pitched memory, and copies and fills of rectangles and boxes.
// launches: 2
#include "common.h"

const unsigned W = 40, H = 12, D = 3;

__global__ void double_rows(char *base, size_t pitch) {
    ((unsigned *)(base + blockIdx.x * pitch))[threadIdx.x] *= 2;
}

int main() {
    static unsigned host[D][H][W];
    for (unsigned i = 0; i < D * H * W; i++) host[0][0][i] = i;
    char *plane;
    size_t pitch;
    CHECK(cudaMallocPitch(&plane, &pitch, 4 * W, H));
    CHECK(cudaMemcpy2D(plane, pitch, host, 4 * W, 4 * W, H, cudaMemcpyHostToDevice));
    CHECK(cudaMemset2D(plane + 2 * pitch + 8, pitch, 0, 16, 5));
    double_rows<<<H, W>>>(plane, pitch);
    unsigned *packed = device_array<unsigned>(D * H * W);
    CHECK(cudaMemcpy2D(packed, 4 * W, plane, pitch, 4 * W, H, cudaMemcpyDeviceToDevice));
    verify("plane", packed, H * W, [](unsigned i) { return i / W - 2 < 5 && i % W - 2 < 4 ? 0 : 2 * i; });

    cudaMemcpy3DParms copy = {};
    cudaPitchedPtr box;
    CHECK(cudaMalloc3D(&box, copy.extent = make_cudaExtent(4 * W, H, D)));
    copy.srcPtr = make_cudaPitchedPtr(host, 4 * W, W, H), copy.dstPtr = box, copy.kind = cudaMemcpyDefault;
    CHECK(cudaMemcpy3D(&copy));
    double_rows<<<D * H, W>>>((char *)box.ptr, box.pitch);
    copy.srcPtr = box, copy.srcPos = make_cudaPos(8, 1, 1), copy.extent = make_cudaExtent(16, 3, 2);
    copy.dstPtr = make_cudaPitchedPtr(packed, 16, 4, 3);
    CHECK(cudaMemcpy3D(&copy));
    verify("box", packed, 24, [](unsigned i) { return 2 * host[1 + i / 12][1 + i / 4 % 3][2 + i % 4]; });
}
