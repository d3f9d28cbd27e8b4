// Device printf. Its text comes out when the program waits, so after what the host printed meanwhile.
// launches: 2
#include "common.h"

__global__ void greet(int round, const unsigned *data) {
    printf("device %d: %u %s %.2f\n", round, data[7], "text", 1.5);
}

int main() {
    unsigned *data = counting(32);
    for (int round = 0; round < 2; round++) {
        greet<<<1, 1>>>(round, data);
        printf("host %d\n", round);
        CHECK(cudaDeviceSynchronize());
    }
    printf("done\n");
}
