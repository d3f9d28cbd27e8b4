// Draws the Mandelbrot set, blurs it, evens out its contrast, and prints it as text.
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int WIDTH = 128, HEIGHT = 64, PIXELS = WIDTH * HEIGHT;
constexpr int TILE = 16, LEVELS = 64, ROW_THREADS = 256;

__constant__ float weights[3] = {0.25f, 0.5f, 0.25f};

// Kernels over tiles have flat blocks of TILE * TILE threads.
__device__ int2 pixel_of_thread() {
    constexpr int across = WIDTH / TILE;
    return make_int2(blockIdx.x % across * TILE + threadIdx.x % TILE, blockIdx.x / across * TILE + threadIdx.x / TILE);
}

// How soon each point escapes. The arithmetic is spelled out, so that no compiler may fuse it differently.
__global__ void mandelbrot(float *image, float2 corner, float2 step) {
    int2 at = pixel_of_thread();
    float2 c = make_float2(fmaf(at.x, step.x, corner.x), fmaf(at.y, step.y, corner.y)), z = c;
    int count = 0;
    while (count < LEVELS - 1 && fmaf(z.x, z.x, __fmul_rn(z.y, z.y)) < 4.0f) {
        z = make_float2(fmaf(z.x, z.x, fmaf(-z.y, z.y, c.x)), fmaf(__fadd_rn(z.x, z.x), z.y, c.y));
        count++;
    }
    image[at.y * WIDTH + at.x] = count;
}

// A 3 by 3 Gaussian, through a tile in shared memory with a border of one pixel.
__global__ void blur(float *out, const float *in) {
    __shared__ float tile[TILE + 2][TILE + 2];
    int2 at = pixel_of_thread(), local = make_int2(at.x % TILE, at.y % TILE);
    for (int i = threadIdx.x; i < (TILE + 2) * (TILE + 2); i += blockDim.x) {
        int x = min(max(at.x - local.x + i % (TILE + 2) - 1, 0), WIDTH - 1);
        int y = min(max(at.y - local.y + i / (TILE + 2) - 1, 0), HEIGHT - 1);
        tile[i / (TILE + 2)][i % (TILE + 2)] = in[y * WIDTH + x];
    }
    __syncthreads();
    float sum = 0;
    for (int y = 0; y < 3; y++)
        for (int x = 0; x < 3; x++) sum += weights[y] * weights[x] * tile[local.y + y][local.x + x];
    out[at.y * WIDTH + at.x] = sum;
}

__global__ void histogram(unsigned *counts, const float *image) {
    atomicAdd(&counts[(int)image[blockIdx.x * blockDim.x + threadIdx.x]], 1);
}

// A running total of the counts, by one block of two warps.
__global__ void prefix_sum(unsigned *totals, const unsigned *counts) {
    __shared__ unsigned first_warp;
    unsigned total = counts[threadIdx.x];
    for (int distance = 1; distance < 32; distance *= 2) {
        unsigned lower = __shfl_up_sync(~0u, total, distance);
        if (threadIdx.x % 32 >= distance) total += lower;
    }
    if (threadIdx.x == 31) first_warp = total;
    __syncthreads();
    totals[threadIdx.x] = total + (threadIdx.x < 32 ? 0 : first_warp);
}

__global__ void equalize(unsigned char *shades, const float *image, const unsigned *totals) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    shades[i] = totals[(int)image[i]] * 255 / PIXELS;
}

// The mean brightness of each row, in linear light: one warp a row.
__global__ void row_brightness(float *means, const unsigned char *shades) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    float sum = 0;
    for (int x = threadIdx.x % 32; x < WIDTH; x += 32) sum += __powf(shades[row * WIDTH + x] / 255.0f, 2.2f);
    for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) means[row] = sum / WIDTH;
}

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    exit(1);
}

template <class T> static T *allocate(int count) {
    T *data;
    check(cudaMalloc(&data, count * sizeof(T)));
    return data;
}

int main() {
    float *image = allocate<float>(PIXELS), *soft = allocate<float>(PIXELS), *means = allocate<float>(HEIGHT);
    unsigned *counts = allocate<unsigned>(LEVELS), *totals = allocate<unsigned>(LEVELS);
    unsigned char *shades = allocate<unsigned char>(PIXELS);

    const struct { float x, y, width; } views[] = {{-0.6f, 0.0f, 3.2f}, {-0.11f, 0.88f, 0.6f}};
    for (auto view : views) {
        float2 step = make_float2(view.width / WIDTH, 0.75f * view.width / HEIGHT);
        float2 corner = make_float2(view.x - step.x * WIDTH / 2, view.y - step.y * HEIGHT / 2);
        mandelbrot<<<PIXELS / (TILE * TILE), TILE * TILE>>>(image, corner, step);
        blur<<<PIXELS / (TILE * TILE), TILE * TILE>>>(soft, image);
        check(cudaMemset(counts, 0, LEVELS * sizeof *counts));
        histogram<<<PIXELS / ROW_THREADS, ROW_THREADS>>>(counts, soft);
        prefix_sum<<<1, LEVELS>>>(totals, counts);
        equalize<<<PIXELS / ROW_THREADS, ROW_THREADS>>>(shades, soft, totals);
        row_brightness<<<HEIGHT * 32 / ROW_THREADS, ROW_THREADS>>>(means, shades);

        static unsigned char picture[HEIGHT][WIDTH];
        float brightness[HEIGHT];
        check(cudaMemcpy(picture, shades, sizeof picture, cudaMemcpyDeviceToHost));
        check(cudaMemcpy(brightness, means, sizeof brightness, cudaMemcpyDeviceToHost));
        for (int y = 1; y < HEIGHT; y += 3) {
            for (int x = 0; x < WIDTH; x += 2) putchar("    ..::-=+*#@"[picture[y][x] * 14 / 256]);
            printf("  %.2f\n", brightness[y]);
        }
        putchar('\n');
    }
    for (void *data : {(void *)image, (void *)soft, (void *)means, (void *)counts, (void *)totals, (void *)shades})
        check(cudaFree(data));
}
