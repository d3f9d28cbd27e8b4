// Functions with the signatures of CUDA's, which marshal the call that they get, as a hook would.
// `call_*` make those calls as a C compiler does, and `real_*` are for calls that Python lays out.
#include <stdio.h>
#include <string.h>

#include "marshal.h"

typedef struct { unsigned x, y, z; } dim3;
typedef struct { size_t width, height, depth; } Extent;
typedef struct { void *ptr; size_t pitch, xsize, ysize; } Pitched;
typedef struct { int x, y, z, w, f; } Format;

const ApiPlan *plan;
uint8_t blob[4096];
size_t blob_size;

// Declared so that it takes all the argument registers, whatever its caller passed.
static uint64_t hook(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, double x0, double x1) {
    ApiFrame frame = {.gpr = {a, b, c, d, e, f}, .stack = (uint64_t *)__builtin_frame_address(0) + 2};
    memcpy(&frame.sse[0], &x0, 8), memcpy(&frame.sse[1], &x1, 8);
    blob_size = api_enter(plan, &frame, blob, sizeof blob);
    return 0;
}
void *volatile hook_address = hook;

void call_launch(void) {
    ((int (*)(void *, dim3, dim3, void **, size_t, void *))hook_address)(
        (void *)0x10, (dim3){1, 2, 3}, (dim3){4, 5, 6}, (void **)0x20, 48, (void *)0x30);
}

void call_memset3d(void) {
    ((int (*)(Pitched, int, Extent))hook_address)((Pitched){(void *)0x1000, 512, 100, 7}, -1, (Extent){9, 8, 7});
}

void call_clamp(void) { ((int (*)(void *, float, float))hook_address)((void *)0x40, 0.5f, -2.0f); }

// The frame is `words`: the registers, and then the stack. It gives both halves of the blob.
size_t marshal(const uint64_t *words, uint64_t result, size_t capacity) {
    ApiFrame frame = {.stack = words + 14};
    memcpy(&frame, words, 14 * 8);
    size_t size = api_enter(plan, &frame, blob, capacity);
    return blob_size = size + api_exit(plan, &frame, result, blob + size, capacity - size);
}

char seen[256];

int real_memset3d(Pitched to, int value, Extent extent) {
    snprintf(seen, sizeof seen, "%p %zu %d %zu", to.ptr, to.ysize, value, extent.depth);
    return 0;
}

int real_clamp(void *texture, float low, float high) {
    snprintf(seen, sizeof seen, "%p %g %g", texture, low, high);
    return 1;
}

int real_compile(void *program, int count, const char **options) {
    snprintf(seen, sizeof seen, "%p %d %s %s", program, count, options[0], options[1]);
    return 0;
}

int real_launch_ex(const struct { unsigned shape[7]; void *stream; const int *attrs; } *config) {
    snprintf(seen, sizeof seen, "%u %d %d", config->shape[0], config->attrs[0], config->attrs[2]);
    return 0;
}

int real_get_nodes(void *graph, uint64_t *nodes, size_t *count) {
    nodes[0] = (uint64_t)graph + 1, nodes[1] = (uint64_t)graph + 2, *count = 2;
    return 0;
}

int real_error_name(int error, const char **text) {
    *text = error == 2 ? "two" : "other";
    return 0;
}

Format real_format(int x, int y, int z, int w, int f) { return (Format){x, y, z, w, f}; }
