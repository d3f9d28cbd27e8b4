/* The kernels of cpu_device.cl that are plain loops, as a C programmer writes them. */
#include <math.h>

void streaming(float *restrict out, const float *x, const float *y, int n) {
    for (int i = 0; i < n; i++) out[i] = 3.0f * x[i] + y[i];
}

void stencil(float *restrict out, const float *in, int n) {
    for (int y = 1; y < n - 1; y++)
        for (int i = y * n + 1; i < y * n + n - 1; i++)
            out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

void matmul(float *restrict out, const float *a, const float *b, int n) {
    for (int y = 0; y < n; y++)
        for (int k = 0; k < n; k++)
            for (int x = 0; x < n; x++) out[y * n + x] += a[y * n + k] * b[k * n + x];
}

void softmax(float *restrict out, const float *in, int n) {
    for (int row = 0; row < n * n; row += n) {
        float most = -1e30f, sum = 0;
        for (int i = row; i < row + n; i++) most = in[i] > most ? in[i] : most;
        for (int i = row; i < row + n; i++) sum += out[i] = expf(in[i] - most);
        for (int i = row; i < row + n; i++) out[i] *= 1 / sum;
    }
}

void histogram(unsigned *restrict out, const unsigned char *in, int n) {
    for (int i = 0; i < n; i++) out[in[i]]++;
}

void divergent(unsigned *out, int n) {
    for (int i = 0; i < n; i++) {
        unsigned value = i + 1, steps = 0;
        for (; value > 1 && steps < 1000; steps++) value = value & 1 ? 3 * value + 1 : value / 2;
        out[i] = steps;
    }
}
