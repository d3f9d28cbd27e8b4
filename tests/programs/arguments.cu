// Structures as arguments: one whose address is taken, and a pointer split over two 32-bit fields.
// launches: 1
// record: --examine reachable
#include "common.h"

struct Split {
    unsigned tag, low, high;
};

struct Table {
    char scale;
    short terms[5];
};

__noinline__ __device__ int term(const Table *table, unsigned i) {
    return table->terms[i % 5] * table->scale;
}

__global__ void apply(Split where, Table table, bool negate) {
    unsigned *data = (unsigned *)((size_t)where.high << 32 | where.low);
    data[THREAD] += where.tag + (negate ? -term(&table, THREAD) : term(&table, THREAD));
}

int main() {
    unsigned *data = counting(64);
    apply<<<1, 64>>>({100, (unsigned)(size_t)data, (unsigned)((size_t)data >> 32)}, {3, {1, 2, 3, 4, 5}},
                     true);
    verify("data", data, 64, [](unsigned i) { return i + 100 - 3 * (i % 5 + 1); });
}
