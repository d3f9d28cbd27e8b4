// The bytes of tensor maps, which ones are refused, and copies through maps in each kind of memory.
#include <cuda.h>
#include <cuda_runtime.h>

#include "answers.h"

static decltype(cuTensorMapEncodeTiled) *tiled;
static decltype(cuTensorMapEncodeIm2col) *im2col;
static decltype(cuTensorMapReplaceAddress) *replace_address;

static unsigned below(unsigned limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

// Now and then it is past the limit.
static unsigned mostly_below(unsigned limit) { return below(80) ? below(limit) : limit; }

static void encode_at_random(bool columns) {
    CUtensorMap map;
    cuuint64_t sizes[6], strides[6];
    cuuint32_t box[6], steps[6];
    int lower[6], upper[6];
    unsigned rank = columns ? 3 + mostly_below(3) : 1 + mostly_below(5);
    for (int axis = 0; axis < 6; axis++) {
        sizes[axis] = below(4) ? 5 + below(40) : 1ull << mostly_below(33);
        strides[axis] = 32ull << mostly_below(35);
        strides[axis] += below(40) ? 0 : 8 << below(2);
        box[axis] = 1 + (below(8) ? below(4) : mostly_below(256));
        steps[axis] = 1 + (below(3) ? 0 : mostly_below(8));
        lower[axis] = -(int)(below(8) ? below(4) : below(20));
        upper[axis] = (int)below(8) - 4;
    }
    box[0] = below(20) ? 16 << below(2) : 1 + below(300);
    auto type = (CUtensorMapDataType)below(13);
    auto interleave = (CUtensorMapInterleave)(below(4) ? 0 : mostly_below(3));
    auto swizzle = (CUtensorMapSwizzle)(below(2) ? 3 : below(4));
    auto promotion = (CUtensorMapL2promotion)mostly_below(4);
    auto fill = (CUtensorMapFloatOOBfill)!below(type > 5 ? 2 : 20);
    void *address = (char *)0x7f0012340000 + (below(10) ? 0 : 8 * below(5));
    unsigned pixels = 1 + mostly_below(1024);
    CUresult status = columns ? im2col(&map, type, rank, address, sizes, strides, lower, upper, box[0], pixels, steps,
                                       interleave, swizzle, promotion, fill)
                              : tiled(&map, type, rank, address, sizes, strides, box, steps, interleave, swizzle,
                                      promotion, fill);
    printf(" %x", status ? status : digest(&map, sizeof map));
}

__constant__ CUtensorMap in_constant;
__device__ CUtensorMap in_global;

// Takes a box through one map, and adds it to the tensor of another.
__global__ void add_box(const __grid_constant__ CUtensorMap in_parameter, int from, int to) {
    __shared__ alignas(1024) float box[8 * 16];
    __shared__ uint64_t mbarrier;
    const CUtensorMap *maps[] = {&in_parameter, &in_constant, &in_global};
    unsigned at = __cvta_generic_to_shared(box), bar = __cvta_generic_to_shared(&mbarrier);
    asm volatile(R"({
        .reg .pred p;
        mbarrier.init.shared.b64 [%1], 1;
        fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [%1], 512;
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {12, -1}], [%1];
    WAIT:
        mbarrier.try_wait.parity.shared.b64 p, [%1], 0;
        @!p bra WAIT;
        cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%3, {4, 14}], [%0];
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;
    })" ::"r"(at), "r"(bar), "l"(maps[from]), "l"(maps[to])
                 : "memory");
}

int main() {
    MUST(cudaFree(0));
    MUST(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&tiled, 12000, 0, 0));
    MUST(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", (void **)&im2col, 12000, 0, 0));
    MUST(cudaGetDriverEntryPointByVersion("cuTensorMapReplaceAddress", (void **)&replace_address, 12000, 0, 0));
    for (int line = 0; line < 30; line++) {
        for (int n = 0; n < 10; n++) encode_at_random(line % 3 == 0);
        printf("\n");
    }

    float values[20 * 24], *tensors[3];
    CUtensorMap maps[3];
    cuuint64_t sizes[] = {24, 20}, strides[] = {96};
    cuuint32_t box[] = {16, 8}, steps[] = {1, 1};
    for (int n = 0; n < 3; n++) {
        for (float &value : values) value = below(1000) / 7.0f;
        MUST(cudaMalloc(&tensors[n], sizeof values));
        MUST(cudaMemcpy(tensors[n], values, sizeof values, cudaMemcpyHostToDevice));
        MUST(tiled(&maps[n], CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, tensors[0], sizes, strides, box, steps,
                   CU_TENSOR_MAP_INTERLEAVE_NONE, n ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_NONE,
                   CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
        MUST(replace_address(&maps[n], tensors[n]));
    }
    ASK(replace_address(&maps[0], tensors[0] + 1));
    ASK(replace_address(&maps[0], nullptr));
    MUST(cudaMemcpyToSymbol(in_constant, &maps[1], sizeof maps[1]));
    MUST(cudaMemcpyToSymbol(in_global, &maps[2], sizeof maps[2]));
    for (int from = 0; from < 3; from++) {
        add_box<<<1, 1>>>(maps[0], from, (from + 1) % 3);
        MUST(cudaMemcpy(values, tensors[(from + 1) % 3], sizeof values, cudaMemcpyDeviceToHost));
        SHOW(digest(values, sizeof values));
    }
}
