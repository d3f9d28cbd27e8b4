/* A stand-in for hipFFT over host memory, with the prototypes that AMD publishes. It sums each bin directly.
 * Out of place it spoils its input, as rocFFT may. $FAULT has it abort. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, NO_WORKSPACE = 13, R2C = 0x2a, C2R = 0x2c, DOUBLE = 0x40, WORK_BYTES = 1000 };

typedef struct { long long room[3], stride, distance; int real, halved; } Side;
typedef struct { long long n[3], batch; int type, rank; Side in, out; void *stream, *area; } Plan;

int hipStreamSynchronize(void *stream);
int hipMemcpy(void *to, const void *from, size_t size, int kind) { return !memcpy(to, from, size); }
int hipDeviceSynchronize(void) { return SUCCESS; }

int hipfftCreate(Plan **plan) {
    if (getenv("FAULT")) abort();
    return !(*plan = calloc(1, sizeof **plan));
}

int hipfftDestroy(Plan *plan) { return free(plan), SUCCESS; }
int hipfftSetAutoAllocation(Plan *plan, int automatic) { return SUCCESS; }
int hipfftSetWorkArea(Plan *plan, void *area) { return plan->area = area, SUCCESS; }
int hipfftSetStream(Plan *plan, void *stream) { return plan->stream = stream, SUCCESS; }

int hipfftMakePlanMany64(Plan *plan, int rank, long long *n, long long *inembed, long long istride, long long idist,
                         long long *onembed, long long ostride, long long odist, int type, long long batch,
                         size_t *workSize) {
    int from_real = (type & ~DOUBLE) == R2C, to_real = (type & ~DOUBLE) == C2R;
    *plan = (Plan){{1, 1, 1}, batch, type, rank, {{1, 1, 1}, istride, idist, from_real, to_real},
                   {{1, 1, 1}, ostride, odist, to_real, from_real}};
    for (int i = 0, at = 3 - rank; i < rank; i++, at++)
        plan->n[at] = n[i], plan->in.room[at] = inembed[i], plan->out.room[at] = onembed[i];
    return *workSize = WORK_BYTES, SUCCESS;
}

/* The place of a point's first part, or -1 if it is in the half that is left out. */
static long place(const Plan *plan, const Side *side, long member, long point, int mirrored) {
    const long long *n = plan->n;
    long at[3] = {point / n[2] / n[1], point / n[2] % n[1], point % n[2]};
    for (int i = 0; mirrored && i < 3; i++) at[i] = (n[i] - at[i]) % n[i];
    if (side->halved && at[2] > n[2] / 2) return -1;
    long element = ((at[0] * side->room[1] + at[1]) * side->room[2] + at[2]) * side->stride + member * side->distance;
    return side->real ? element : 2 * element;
}

static double get(const Plan *plan, void *data, long at) {
    return plan->type & DOUBLE ? ((double *)data)[at] : ((float *)data)[at];
}

static void put(const Plan *plan, void *data, long at, double value) {
    if (plan->type & DOUBLE) ((double *)data)[at] = value;
    else ((float *)data)[at] = value;
}

static int execute(Plan *plan, void *in, void *out, int direction) {
    if (!plan->area) return NO_WORKSPACE;
    if (plan->stream) hipStreamSynchronize(plan->stream);
    memset(plan->area, 0xcd, WORK_BYTES);
    const long long *n = plan->n, points = n[0] * n[1] * n[2];
    double complex signal[plan->batch][points];
    for (long member = 0; member < plan->batch; member++)
        for (long p = 0; p < points; p++) {
            int mirrored = place(plan, &plan->in, member, p, 0) < 0;
            long at = place(plan, &plan->in, member, p, mirrored);
            double imaginary = plan->in.real ? 0 : get(plan, in, at + 1);
            signal[member][p] = CMPLX(get(plan, in, at), mirrored ? -imaginary : imaginary);
        }
    put(plan, in, 0, 99);
    for (long member = 0; member < plan->batch; member++)
        for (long q = 0; q < points; q++) {
            long at = place(plan, &plan->out, member, q, 0);
            double complex sum = 0;
            for (long p = 0; p < points && at >= 0; p++) {
                double turns = 0;
                for (long i = 2, x = p, y = q; i >= 0; x /= n[i], y /= n[i], i--)
                    turns += (double)(x % n[i] * (y % n[i]) % n[i]) / n[i];
                sum += signal[member][p] * cexp(direction * 2 * M_PI * I * turns);
            }
            if (at >= 0) put(plan, out, at, creal(sum));
            if (at >= 0 && !plan->out.real) put(plan, out, at + 1, cimag(sum));
        }
    return SUCCESS;
}

int hipfftExecC2C(Plan *plan, void *in, void *out, int direction) { return execute(plan, in, out, direction); }
int hipfftExecZ2Z(Plan *plan, void *in, void *out, int direction) { return execute(plan, in, out, direction); }
int hipfftExecR2C(Plan *plan, void *in, void *out) { return execute(plan, in, out, -1); }
int hipfftExecD2Z(Plan *plan, void *in, void *out) { return execute(plan, in, out, -1); }
int hipfftExecC2R(Plan *plan, void *in, void *out) { return execute(plan, in, out, 1); }
int hipfftExecZ2D(Plan *plan, void *in, void *out) { return execute(plan, in, out, 1); }
