// Kernels that do little but access memory, which is what the sanitizer pays for.

#include <initializer_list>

const int COUNT = 1 << 22, SIDE = 2048, TILE = 16;

__global__ void fill(float *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = i % 7;
}

__global__ void saxpy(const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += 2 * x[i];
}

__global__ void naive_product(const float *a, const float *b, float *c) {
  int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < SIDE; k++) sum += a[y * SIDE + k] * b[k * SIDE + x];
  c[y * SIDE + x] = sum;
}

__global__ void tiled_product(const float *a, const float *b, float *c) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int i = threadIdx.x, j = threadIdx.y, x = blockIdx.x * TILE + i, y = blockIdx.y * TILE + j;
  float sum = 0;
  for (int first = 0; first < SIDE; first += TILE) {
    left[j][i] = a[y * SIDE + first + i];
    right[j][i] = b[(first + j) * SIDE + x];
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += left[j][k] * right[k][i];
    __syncthreads();
  }
  c[y * SIDE + x] = sum;
}

int main() {
  float *a, *b, *c;
  for (float **array : {&a, &b, &c}) cudaMalloc(array, COUNT * sizeof(float));
  for (float *array : {a, b}) fill<<<COUNT / 256, 256>>>(array);
  for (int n = 0; n < 10; n++) saxpy<<<COUNT / 256, 256>>>(a, b);
  dim3 grid(SIDE / TILE, SIDE / TILE), block(TILE, TILE);
  naive_product<<<grid, block>>>(a, b, c);
  tiled_product<<<grid, block>>>(b, a, c);
  for (float *array : {a, b, c}) cudaFree(array);
}
