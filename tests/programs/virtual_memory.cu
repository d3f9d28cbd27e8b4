// Two mappings side by side in one reservation, with a kernel and a fill that run from one into the other.
// launches: 1
// record: --examine reachable
#include "driver.h"

__global__ void step_over(unsigned *start, size_t offset) { start[offset + THREAD] += THREAD; }

int main() {
    CHECK(cudaFree(0));
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    size_t size;
    CUdeviceptr base;
    DRIVER(cuMemGetAllocationGranularity, &size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    DRIVER(cuMemAddressReserve, &base, 2 * size, 0, 0, 0);
    for (int half = 0; half < 2; half++) {
        CUmemGenericAllocationHandle memory;
        DRIVER(cuMemCreate, &memory, size, &properties, 0);
        DRIVER(cuMemMap, base + half * size, size, 0, memory, 0);
        DRIVER(cuMemRelease, memory);
    }
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    DRIVER(cuMemSetAccess, base, 2 * size, &access, 1);
    DRIVER(cuMemsetD32, base, 7, 2 * size / 4);
    step_over<<<2, 128>>>((unsigned *)base, size / 4 - 128);
    verify("seam", (unsigned *)(base + size) - 128, 256, [](unsigned i) { return 7 + i; });
    DRIVER(cuMemUnmap, base, 2 * size);
    DRIVER(cuMemAddressFree, base, 2 * size);
}
