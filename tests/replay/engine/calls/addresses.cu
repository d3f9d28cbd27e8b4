// The program behind addresses.db, which an NVIDIA GPU recorded: the ways in which a launch can depend on where
// memory is, and two launches that do not.
//
//     nvcc -arch=sm_90 addresses.cu -o addresses

#include <cstdint>

#define KERNEL extern "C" __global__ void

constexpr uintptr_t KEY = 0x5a5a5a5a5a5a5a5a;

struct __attribute__((packed)) Packed {
    char tag;
    int *data;
};
struct Aligned {
    int tag, *data;
};

__device__ int *kept, variable;
__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int square(int x) { return x * x; }
__device__ int (*functions[2])(int) = {twice, square};

KERNEL in_buffer(int **table) { table[0][0] += 1; }
KERNEL in_global() { kept[1] += 2; }
KERNEL unaligned(Packed packed) { packed.data[2] += 3; }
KERNEL split(unsigned high, unsigned low) { ((int *)((uintptr_t)high << 32 | low))[3] += 4; }
KERNEL encoded(uintptr_t word) { ((int *)(word ^ KEY))[4] += 5; }
KERNEL offset(int *base, int distance) { base[distance] += 6; }
KERNEL before_start(int *data, int first) { data[first] += 7; }
KERNEL stores_pointer(int **table, int *data) { table[1] = data; }
KERNEL stores_hash(unsigned *out, int *data) { out[8] = (uintptr_t)data % 1000003; }
KERNEL stores_variable(int **table) { table[2] = &variable; }
KERNEL calls_pointer(int *data, int which) { data[9] = functions[which](7); }
KERNEL in_struct(Aligned aligned) { aligned.data[10] += aligned.tag; }
KERNEL gather(char *bytes, const long long *index) { bytes[44 + *index] += 9; }

template <class T>
T *zeros() {
    T *data;
    cudaMalloc(&data, 256);
    cudaMemset(data, 0, 256);
    return data;
}

int main() {
    int *data = zeros<int>(), **table = zeros<int *>(), *other = zeros<int>();
    uintptr_t address = (uintptr_t)data;
    cudaMemcpy(table, &data, sizeof data, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(kept, &data, sizeof data);
    in_buffer<<<1, 1>>>(table);
    in_global<<<1, 1>>>();
    unaligned<<<1, 1>>>({1, data});
    split<<<1, 1>>>(address >> 32, address);
    encoded<<<1, 1>>>(address ^ KEY);
    offset<<<1, 1>>>(other, data + 5 - other);
    before_start<<<1, 1>>>(other - 1, 1);
    stores_pointer<<<1, 1>>>(table, data);
    stores_hash<<<1, 1>>>((unsigned *)other, data);
    stores_variable<<<1, 1>>>(table);
    calls_pointer<<<1, 1>>>(data, 1);
    in_struct<<<1, 1>>>({8, data});
    gather<<<1, 1>>>((char *)data, zeros<long long>());
    return cudaDeviceSynchronize();
}
