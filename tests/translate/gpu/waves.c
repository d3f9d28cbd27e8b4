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

enum { STACK_BYTES = 256 << 10, WIDEST = 64, GARBAGE = 0xA5 };
enum State { RUNNING, EXCHANGING, AT_BARRIER, ENDED };

typedef struct {
    void (*kernel)(const void *);
    const void *arguments;
    uint32_t wave, threads, grid[3], next_block;
} Launch;

typedef struct {
    ucontext_t context;
    enum State state;
    uintptr_t place;
    uint32_t value;
} Lane;

_Alignas(16) __thread char memory[160 << 10];
static __thread const Launch *launch;
static __thread Lane *lanes;
static __thread ucontext_t scheduler;
static __thread uint32_t lane, block, offered[WIDEST]; /* 0 for an inactive lane */

static void stop(enum State state, uintptr_t place, uint32_t value) {
    lanes[lane].state = state, lanes[lane].place = place, lanes[lane].value = value;
    swapcontext(&lanes[lane].context, &scheduler);
}

static void run_lane(void) {
    launch->kernel(launch->arguments);
    lanes[lane].state = ENDED;
}

/* Until each lane has ended or is at the barrier. Gives whether any is at the barrier. */
static int run_wave(uint32_t first) {
    uint32_t end = first + launch->wave < launch->threads ? first + launch->wave : launch->threads;
    for (;;) {
        uintptr_t earliest = UINTPTR_MAX;
        int waiting = 0;
        for (lane = first; lane < end; lane++) {
            if (lanes[lane].state == RUNNING) swapcontext(&scheduler, &lanes[lane].context);
            if (lanes[lane].state == EXCHANGING && lanes[lane].place < earliest) earliest = lanes[lane].place;
            waiting |= lanes[lane].state == AT_BARRIER;
        }
        if (earliest == UINTPTR_MAX) return waiting;
        memset(offered, 0, sizeof offered);
        for (uint32_t i = first; i < end; i++)
            if (lanes[i].state == EXCHANGING && lanes[i].place == earliest)
                offered[i - first] = lanes[i].value, lanes[i].state = RUNNING;
    }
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
        for (uint32_t first = 0; first < launch->threads; first += launch->wave) waiting |= run_wave(first);
        for (uint32_t i = 0; i < launch->threads; i++)
            if (lanes[i].state == AT_BARRIER) lanes[i].state = RUNNING;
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

INTRINSIC(uint32_t, thread_x, "workitem.id.x", void) { return lane; }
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

static uint64_t ballot(uintptr_t place, uint32_t predicate, uint32_t width) {
    uint64_t mask = 0;
    if (width != launch->wave) abort();
    stop(EXCHANGING, place, predicate & 1);
    for (uint32_t i = 0; i < width; i++) mask |= (uint64_t)offered[i] << i;
    return mask;
}
INTRINSIC(uint32_t, ballot_32, "ballot.i32", uint32_t predicate) { return ballot(HERE, predicate, 32); }
INTRINSIC(uint64_t, ballot_64, "ballot.i64", uint32_t predicate) { return ballot(HERE, predicate, 64); }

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
