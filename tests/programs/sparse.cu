// A few scattered stores in an allocation that is large enough to keep its hashes on the device.
// launches: 2
#include "common.h"

const size_t WORDS = (20 << 20) / 4 + 3;

__global__ void scatter(unsigned *data, unsigned value) {
    data[WORDS - 1 - (size_t)THREAD * THREAD * 1300] += value;
}

int main() {
    unsigned *data = device_array<unsigned>(WORDS);
    CHECK(cudaMemset(data, 0, 4 * WORDS));
    scatter<<<1, 64>>>(data, 5);
    scatter<<<1, 32>>>(data, -5);  // back to what those pages held before
    verify("far", data + WORDS - 1 - 63 * 63 * 1300, 2, [](unsigned i) { return i ? 0 : 5; });
    verify("end", data + WORDS - 1, 1, [](unsigned) { return 0; });
}
