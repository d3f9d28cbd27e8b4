/* Runs the AMD target's LLVM IR on the host: waves whose lanes are fibers, and the amdgcn intrinsics as AMD's ISA
 * guides define them. A lane runs until it needs the others. Once all have stopped, those at the earliest place
 * in the code go on together, so lanes that have parted meet again where their paths do.
 */
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#define INTRINSIC(type, name, ir, ...) \
    type name(__VA_ARGS__) __asm__("amdgcn." ir); \
    type name(__VA_ARGS__)
#define HERE ((uintptr_t)__builtin_return_address(0))

enum { STACK_BYTES = 256 << 10, WIDEST = 64, WARP = 32, MOST_WAVES = 32, GARBAGE = 0xA5 };
enum State { RUNNING, EXCHANGING, AT_BARRIER, ENDED };

typedef struct {
    void (*kernel)(const void *);
    const void *arguments;
    uint32_t wave, threads, grid[3];
    uint16_t block[3]; /* from `grid` on, these are laid out as HIP's hidden arguments */
    uint32_t shared_bytes, next_block;
} Launch;

typedef struct {
    ucontext_t context;
    enum State state;
    uintptr_t place;
    uint32_t value;
    float factors[2][16]; /* of a matrix instruction */
    int whole_wave;
} Lane;

_Alignas(16) __thread char memory[160 << 10];
static __thread const Launch *launch;
static __thread Lane *lanes;
static __thread ucontext_t scheduler;
static __thread uint32_t lane, block, offers[MOST_WAVES][WIDEST], *offered; /* 0 for an inactive lane */
static __thread float wave_factors[MOST_WAVES][WIDEST][2][16], (*factors)[2][16];

static void stop(enum State state, uintptr_t place, uint32_t value) {
    lanes[lane].state = state, lanes[lane].place = place, lanes[lane].value = value;
    swapcontext(&lanes[lane].context, &scheduler);
}

static void run_lane(void) {
    launch->kernel(launch->arguments);
    lanes[lane].state = ENDED;
}

/* As far as the next exchange, so that waves take turns. Gives 0 once each lane has ended or is at the barrier. */
static int step_wave(uint32_t first) {
    uint32_t end = first + launch->wave < launch->threads ? first + launch->wave : launch->threads;
    uintptr_t earliest = UINTPTR_MAX;
    offered = offers[first / launch->wave], factors = wave_factors[first / launch->wave];
    for (lane = first; lane < end; lane++) {
        if (lanes[lane].state == RUNNING) swapcontext(&scheduler, &lanes[lane].context);
        if (lanes[lane].state == EXCHANGING && lanes[lane].place < earliest) earliest = lanes[lane].place;
    }
    memset(offered, 0, sizeof *offers);
    for (uint32_t i = first; i < end; i++)
        if (lanes[i].state == EXCHANGING && lanes[i].place == earliest)
            offered[i - first] = lanes[i].value, lanes[i].state = RUNNING,
                        memcpy(factors[i - first], lanes[i].factors, sizeof lanes[i].factors);
    return earliest != UINTPTR_MAX;
}

static void run_block(char *stacks) {
    memset(memory, GARBAGE, sizeof memory);
    for (lane = 0; lane < launch->threads; lane++) {
        ucontext_t *context = &lanes[lane].context;
        getcontext(context);
        context->uc_stack = (stack_t){.ss_sp = stacks + lane * STACK_BYTES, .ss_size = STACK_BYTES};
        context->uc_link = &scheduler, lanes[lane].state = RUNNING;
        makecontext(context, run_lane, 0);
    }
    for (int waiting = 1; waiting;) {
        waiting = 0;
        for (int moving = 1; moving;) {
            moving = 0;
            for (uint32_t first = 0; first < launch->threads; first += launch->wave) moving |= step_wave(first);
        }
        for (uint32_t i = 0; i < launch->threads; i++)
            if (lanes[i].state == AT_BARRIER) lanes[i].state = RUNNING, waiting = 1;
    }
}

static void *run_blocks(void *shared) {
    Launch *work = shared;
    size_t size = (size_t)work->threads * STACK_BYTES;
    char *stacks = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    launch = work, lanes = calloc(work->threads, sizeof *lanes);
    while ((block = __sync_fetch_and_add(&work->next_block, 1)) < work->grid[0] * work->grid[1] * work->grid[2])
        run_block(stacks);
    munmap(stacks, size), free(lanes);
    return NULL;
}

void run(Launch *work, int resident) {
    pthread_t threads[resident];
    for (int i = 0; i < resident; i++) pthread_create(&threads[i], NULL, run_blocks, work);
    for (int i = 0; i < resident; i++) pthread_join(threads[i], NULL);
}

INTRINSIC(uint32_t, thread_x, "workitem.id.x", void) { return lane % launch->block[0]; }
INTRINSIC(uint32_t, thread_y, "workitem.id.y", void) { return lane / launch->block[0] % launch->block[1]; }
INTRINSIC(uint32_t, thread_z, "workitem.id.z", void) { return lane / launch->block[0] / launch->block[1]; }
INTRINSIC(const void *, hidden_arguments, "implicitarg.ptr", void) { return launch->grid; }
INTRINSIC(const void *, packet, "dispatch.ptr", void) { return (const char *)&launch->shared_bytes - 28; }
INTRINSIC(uint32_t, block_x, "workgroup.id.x", void) { return block % launch->grid[0]; }
INTRINSIC(uint32_t, block_y, "workgroup.id.y", void) { return block / launch->grid[0] % launch->grid[1]; }
INTRINSIC(uint32_t, block_z, "workgroup.id.z", void) { return block / launch->grid[0] / launch->grid[1]; }
INTRINSIC(void, barrier, "s.barrier", void) { stop(AT_BARRIER, HERE, 0); }
INTRINSIC(void, wave_barrier, "wave.barrier", void) { stop(EXCHANGING, HERE, 0); }
INTRINSIC(void, pause_wave, "s.sleep", int cycles) {}
INTRINSIC(void, end_program, "endpgm", void) { stop(ENDED, HERE, 0); }

INTRINSIC(uint64_t, ticks, "readsteadycounter", void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 100000000ul + now.tv_nsec / 10;
}

static uint64_t lanes_before(void) { return (1ull << lane % launch->wave) - 1; }
INTRINSIC(uint32_t, count_low, "mbcnt.lo", uint32_t mask, uint32_t sum) {
    return sum + __builtin_popcount(mask & lanes_before());
}
INTRINSIC(uint32_t, count_high, "mbcnt.hi", uint32_t mask, uint32_t sum) {
    return sum + __builtin_popcount(mask & lanes_before() >> WARP);
}

INTRINSIC(int, is_shared, "is.shared", const char *pointer) { return (size_t)(pointer - memory) < sizeof memory; }
INTRINSIC(int, is_private, "is.private", const char *pointer) {
    return (size_t)(pointer - (char *)lanes[lane].context.uc_stack.ss_sp) < STACK_BYTES;
}

static uint64_t ballot(uintptr_t place, uint32_t predicate, uint32_t width) {
    uint64_t mask = 0;
    if (width != launch->wave) abort();
    stop(EXCHANGING, place, predicate & 1);
    for (uint32_t i = 0; i < width; i++) mask |= (uint64_t)offered[i] << i;
    return mask;
}
INTRINSIC(uint32_t, ballot_32, "ballot.i32", uint32_t predicate) { return ballot(HERE, predicate, 32); }
INTRINSIC(uint64_t, ballot_64, "ballot.i64", uint32_t predicate) { return ballot(HERE, predicate, 64); }

INTRINSIC(uint32_t, read_one_lane, "readlane.i32", uint32_t value, uint32_t source) {
    stop(EXCHANGING, HERE, value);
    return offered[source];
}

INTRINSIC(uint32_t, read_lane, "ds.bpermute", uint32_t address, uint32_t value) {
    stop(EXCHANGING, HERE, value);
    return offered[address / 4 % launch->wave];
}

/* Selectors from 8 up give signs and constants. The target uses none. */
INTRINSIC(uint32_t, permute, "perm", uint32_t high, uint32_t low, uint32_t selectors) {
    uint32_t result = 0;
    if (selectors & 0xF8F8F8F8) abort();
    for (int i = 0; i < 32; i += 8)
        result |= (((uint64_t)high << 32 | low) >> 8 * (selectors >> i & 7) & 0xFF) << i;
    return result;
}

static int32_t byte_of(uint32_t word, int shift, uint32_t is_signed) {
    return is_signed & 1 ? (int8_t)(word >> shift) : (uint8_t)(word >> shift);
}
INTRINSIC(uint32_t, mixed_dot, "sudot4", uint32_t a_signed, uint32_t a, uint32_t b_signed, uint32_t b,
          uint32_t sum, uint32_t clamp) {
    if (clamp & 1) abort();
    for (int i = 0; i < 32; i += 8) sum += byte_of(a, i, a_signed) * byte_of(b, i, b_signed);
    return sum;
}
#define DOT(name, is_signed) \
    INTRINSIC(uint32_t, name, #name, uint32_t a, uint32_t b, uint32_t sum, uint32_t clamp) { \
        return mixed_dot(is_signed, a, is_signed, b, sum, clamp); \
    }
DOT(sdot4, 1)
DOT(udot4, 0)

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }
#define APPROXIMATE(name, formula) \
    INTRINSIC(float, approximate_##name, #name ".f32", float given) { \
        double x = flushed(given); \
        return flushed(formula); \
    }
APPROXIMATE(exp2, exp2(x))
APPROXIMATE(log, log2(x))
APPROXIMATE(rcp, 1 / x)
APPROXIMATE(rsq, 1 / sqrt(x))
APPROXIMATE(sqrt, sqrt(x))
APPROXIMATE(sin, sin(2 * M_PI * remainder(x, 1)))
APPROXIMATE(cos, cos(2 * M_PI * remainder(x, 1)))
INTRINSIC(double, reciprocal, "rcp.f64", double x) { return 1 / x; }
INTRINSIC(double, reciprocal_root, "rsq.f64", double x) { return 1 / sqrt(x); }

/* Matrix instructions */

#define VECTOR(type, bytes) type __attribute__((vector_size(bytes)))
enum Element { F32, F16, BF16, S8, U8, FP8, BF8 };

static float small_float(int bits, int exponent_bits, int fraction_bits) {
    int unit = 1 << fraction_bits, top = (1 << exponent_bits) - 1;
    int fraction = bits % unit, exponent = bits / unit & top;
    float size = ldexpf(exponent ? unit + fraction : fraction, (exponent ?: 1) - top / 2 - fraction_bits);
    if (exponent == top && (exponent_bits != 4 || fraction == unit - 1)) size = fraction ? NAN : INFINITY;
    return bits / unit > top ? -size : size;
}

static float element(const void *words, int index, enum Element type) {
    float whole;
    uint16_t half;
    if (type == F32) return memcpy(&whole, words, 4), whole;
    if (type == F16 || type == BF16)
        return memcpy(&half, (const char *)words + 2 * index, 2), small_float(half, type == F16 ? 5 : 8, type == F16 ? 10 : 7);
    uint8_t byte = ((const uint8_t *)words)[index];
    return type == S8 ? (int8_t)byte : type == U8 ? byte : small_float(byte, type == FP8 ? 4 : 5, type == FP8 ? 3 : 2);
}

static void offer(uintptr_t place, int count, const void *a, enum Element a_type, const void *b, enum Element b_type) {
    for (int k = 0; k < count; k++)
        lanes[lane].factors[0][k] = element(a, k, a_type), lanes[lane].factors[1][k] = element(b, k, b_type);
    stop(EXCHANGING, place, 1);
}

static double dot(int row_lane, int column_lane, int count) {
    double sum = 0;
    for (int k = 0; k < count; k++) sum += (double)factors[row_lane][0][k] * factors[column_lane][1][k];
    return sum;
}

/* For a register of the result. A lane has all sixteen of a line on RDNA 3, and eight on RDNA 4. */
static double wmma_dot(int result, int count) {
    int column = lane % 16, half = lane / 16 % 2;
    for (int i = 0; i < WARP; i++)
        if (!offered[i] || (count == 16 && memcmp(factors[i], factors[i % 16], sizeof factors[i]))) abort();
    if (count == 16) return dot(2 * result + half, column, 16);
    return dot(8 * half + result, column, 8) + dot(16 + 8 * half + result, 16 + column, 8);
}

#define WMMA(name, ir, bytes, count, a_type, b_type) \
    INTRINSIC(VECTOR(float, 32), name, "wmma.f32.16x16x16." ir, VECTOR(int, bytes) a, VECTOR(int, bytes) b, \
              VECTOR(float, 32) sums) { \
        offer(HERE, count, &a, a_type, &b, b_type); \
        for (int i = 0; i < 8; i++) sums[i] += wmma_dot(i, count); \
        return sums; \
    }
WMMA(rdna3_f16, "f16.v8f32.v16f16", 32, 16, F16, F16)
WMMA(rdna3_bf16, "bf16.v8f32.v16i16", 32, 16, BF16, BF16)
WMMA(rdna4_f16, "f16.v8f32.v8f16", 16, 8, F16, F16)
WMMA(rdna4_bf16, "bf16.v8f32.v8i16", 16, 8, BF16, BF16)
WMMA(rdna4_fp8_fp8, "fp8.fp8.v8f32.v2i32", 8, 8, FP8, FP8)
WMMA(rdna4_fp8_bf8, "fp8.bf8.v8f32.v2i32", 8, 8, FP8, BF8)
WMMA(rdna4_bf8_fp8, "bf8.fp8.v8f32.v2i32", 8, 8, BF8, FP8)
WMMA(rdna4_bf8_bf8, "bf8.bf8.v8f32.v2i32", 8, 8, BF8, BF8)

#define INTEGER_WMMA(name, ir, count) \
    INTRINSIC(VECTOR(uint32_t, 32), name, "wmma.i32.16x16x16.iu8.v8i32." ir, int a_signed, VECTOR(int, count) a, \
              int b_signed, VECTOR(int, count) b, VECTOR(uint32_t, 32) sums, int clamp) { \
        if (clamp & 1) abort(); \
        offer(HERE, count, &a, a_signed & 1 ? S8 : U8, &b, b_signed & 1 ? S8 : U8); \
        for (int i = 0; i < 8; i++) sums[i] += (int32_t)wmma_dot(i, count); \
        return sums; \
    }
INTEGER_WMMA(rdna3_bytes, "v4i32", 16)
INTEGER_WMMA(rdna4_bytes, "v2i32", 8)

/* An MFMA writes every lane. Outside whole-wave mode, that would destroy the values of one that waits elsewhere. */
static void check_other_lanes(void) {
    uint32_t first = lane - lane % WIDEST;
    for (uint32_t i = first; i < first + WIDEST && i < launch->threads; i++)
        if (!lanes[lane].whole_wave && !offered[i - first] && lanes[i].state != ENDED) abort();
}
INTRINSIC(uint32_t, start_whole_wave, "set.inactive.i32", uint32_t value, uint32_t inactive) {
    return lanes[lane].whole_wave = 1, value;
}
#define END_WHOLE_WAVE(name, ir) \
    INTRINSIC(VECTOR(int, 16), name, "strict.wwm." ir, VECTOR(int, 16) value) { return value; }
END_WHOLE_WAVE(end_floats, "v4f32")
END_WHOLE_WAVE(end_integers, "v4i32")

static double dot_4x4(int result, int count) {
    check_other_lanes();
    return dot(lane % WIDEST / 4 * 4 + result, lane % WIDEST, count);
}

static double dot_16x16(int result, int count) {
    double sum = 0;
    for (int i = 0; i < WIDEST; i++)
        if (!offered[i]) abort();
    for (int first = 0; first < WIDEST; first += 16) sum += dot(first + lane % WIDEST / 16 * 4 + result, first + lane % 16, count);
    return sum;
}

#define MFMA(name, shape, ir, Sum, Step, Factor, count, type) \
    INTRINSIC(VECTOR(Sum, 16), name, "mfma." ir, Factor a, Factor b, VECTOR(Sum, 16) sums, int cbsz, int abid, int blgp) { \
        if (cbsz || abid || blgp) abort(); \
        offer(HERE, count, &a, type, &b, type); \
        for (int i = 0; i < 4; i++) sums[i] += (Step)dot_##shape(i, count); \
        return sums; \
    }
MFMA(small_f16, 4x4, "f32.4x4x4f16", float, double, VECTOR(int, 8), 4, F16)
MFMA(small_bf16, 4x4, "f32.4x4x4bf16.1k", float, double, VECTOR(int, 8), 4, BF16)
MFMA(small_f32, 4x4, "f32.4x4x1f32", float, double, float, 1, F32)
MFMA(small_bytes, 4x4, "i32.4x4x4i8", uint32_t, int32_t, int, 4, S8)
MFMA(large_f16, 16x16, "f32.16x16x16f16", float, double, VECTOR(int, 8), 4, F16)
MFMA(large_bf16, 16x16, "f32.16x16x16bf16.1k", float, double, VECTOR(int, 8), 4, BF16)
MFMA(large_f32, 16x16, "f32.16x16x4f32", float, double, float, 1, F32)
MFMA(large_bytes, 16x16, "i32.16x16x32.i8", uint32_t, int32_t, int64_t, 8, S8)
