// Relocatable device code: the image that is loaded is a linked cubin, and the PTX is in the pieces.
// launches: 1
// nvcc: -rdc=true
#include "common.h"

int main() {
    unsigned *data = counting(64);
    affine<<<1, 64>>>(data, 3, 2);
    verify("linked", data, 64, [](unsigned i) { return 3 * i + 2; });
}
