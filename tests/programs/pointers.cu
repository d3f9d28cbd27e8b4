// Buffers that are reached only through pointers in other buffers, one of which a kernel stores.
// launches: 3
// record: --examine reachable
#include "common.h"

const unsigned N = 256, NODES = 4;

struct Node {
    Node *next;
    unsigned *values;
};

extern "C" __global__ void walk(const Node *node) {
    for (unsigned carried = 0; node; node = node->next) carried = node->values[THREAD] += carried;
}

extern "C" __global__ void append(Node *node, Node *last) {
    while (node->next) node = node->next;
    node->next = last;
}

static Node *make_node(Node *next, unsigned *values) {
    Node node = {next, values}, *made = device_array<Node>(1);
    CHECK(cudaMemcpy(made, &node, sizeof node, cudaMemcpyHostToDevice));
    return made;
}

int main() {
    unsigned *values[NODES];
    for (unsigned i = 0; i < NODES; i++) values[i] = counting(N + 32) + 32;  // into the middle
    Node *head = make_node(make_node(make_node(nullptr, values[2]), values[1]), values[0]);
    walk<<<N / 64, 64>>>(head);
    append<<<1, 1>>>(head, make_node(nullptr, values[3]));
    walk<<<N / 64, 64>>>(head);
    verify("third", values[2], N, [](unsigned i) { return 6 * (i + 32); });
    verify("last", values[3], N, [](unsigned i) { return 7 * (i + 32); });
}
