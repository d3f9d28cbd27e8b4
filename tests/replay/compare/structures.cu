// Arrays of structures that mix floats and integers. Usage: structures FACTOR ADDEND
// Every float that is stored depends on the factor alone, and every integer on the addend alone.
#include <cuda_fp16.h>

#include <cstdint>
#include <cstdlib>

#define KERNEL(name, Type) extern "C" __global__ void name(float factor, int addend, Type *out, const int *ids)
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define REAL(i) ((1.0f + (i)) * factor)
// As a float this would be near 1, so that an error of one would pass for rounding.
#define WHOLE(i) (0x3F800000 + (int)(i) + addend)

const int N = 512;

struct Pair { float x; int id; };
struct alignas(16) Particle { float x, y, z; int id; };
struct Padded { char flag; double mass; short kind; float charge; };
struct alignas(4) Narrow { __half weight; uint16_t index; };
struct Nested { float position[3]; int cell; float velocity[3]; };
struct Looped { int id; float samples[7]; };
struct Listed { float weight; int neighbours[7]; };
struct Table { int count; float values[N]; };
struct Totals { float sum; int count; };
struct Linked { Linked *next; double value; long long key; };

KERNEL(pair, Pair) { out[I] = {REAL(I), WHOLE(I)}; }
KERNEL(vector, Particle) { out[I] = {REAL(I), REAL(I + 1), REAL(I + 2), WHOLE(I)}; }
KERNEL(padded, Padded) {
  out[I].flag = I + addend, out[I].mass = REAL(I), out[I].kind = 0x3C00 + addend, out[I].charge = REAL(I);
}
KERNEL(narrow, Narrow) { out[I] = {__float2half(REAL(I) * 1.0004883f), uint16_t(0x3C00 + I + addend)}; }
KERNEL(nested, Nested) {
  for (int i = I; i < 2 * N; i += gridDim.x * blockDim.x)
    out[i] = {{REAL(i), REAL(i + 1), 0}, WHOLE(i), {REAL(i + 2), 1, REAL(i + 3)}};
}
KERNEL(looped, Looped) {
  out[I].id = WHOLE(I);
#pragma unroll 1
  for (int k = 0; k < 7; k++) out[I].samples[k] = REAL(I + k);
}
KERNEL(listed, Listed) {
  out[I].weight = REAL(I);
#pragma unroll 1
  for (int k = 0; k < 7; k++) out[I].neighbours[k] = WHOLE(I + k);
}
KERNEL(headed, Table) {
  out->values[I] = REAL(I);
  if (!I) out->count = WHOLE(0);
}
KERNEL(totals, Totals) { atomicAdd(&out[I].sum, REAL(I)), atomicAdd(&out[I].count, WHOLE(I)); }
KERNEL(linked, Linked) { out[I] = {out + I / 2, REAL(I), 0x3FF0000000000000 + addend}; }
KERNEL(copied, Pair) { out[I] = {REAL(I), ids[I + addend]}; }
KERNEL(scattered, Pair) { out[(ids[I] * 7) % N] = {REAL(I), WHOLE(I)}; }
KERNEL(staged, Pair) {
  __shared__ Pair tile[N / 2];
  tile[threadIdx.x] = {REAL(I), WHOLE(I)};
  __syncthreads();
  out[I] = tile[threadIdx.x ^ 1];
}
KERNEL(reinterpreted, float2) { out[I] = {REAL(I), __int_as_float(WHOLE(I))}; }
KERNEL(indirect, Pair *) { (*out)[I] = {REAL(I), WHOLE(I)}; }

template <class Type>
Type *zeros() {
  Type *made;
  cudaMalloc(&made, 2 * N * (sizeof(Type) < 64 ? sizeof(Type) : 8));
  cudaMemset(made, 0, 2 * N * (sizeof(Type) < 64 ? sizeof(Type) : 8));
  return made;
}

int main(int, char **arguments) {
  int numbers[N + 1], *ids = zeros<int>();
  for (int i = 0; i <= N; i++) numbers[i] = 0x3F800000 / 8 + i;
  cudaMemcpy(ids, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  auto launch = [&](auto kernel, auto *out) {
    kernel<<<2, N / 2>>>(atof(arguments[1]), atoi(arguments[2]), out, ids);
  };
  launch(pair, zeros<Pair>());
  launch(vector, zeros<Particle>());
  launch(padded, zeros<Padded>());
  launch(narrow, zeros<Narrow>());
  launch(nested, zeros<Nested>());
  launch(looped, zeros<Looped>());
  launch(listed, zeros<Listed>());
  launch(headed, zeros<Table>());
  launch(totals, zeros<Totals>());
  launch(linked, zeros<Linked>());
  launch(copied, zeros<Pair>());
  launch(scattered, zeros<Pair>());
  launch(staged, zeros<Pair>());
  launch(reinterpreted, zeros<float2>());
  Pair *target = zeros<Pair>(), **table = zeros<Pair *>();
  cudaMemcpy(table, &target, sizeof target, cudaMemcpyHostToDevice);
  launch(indirect, table);
  return cudaDeviceSynchronize();
}
