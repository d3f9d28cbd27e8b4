/* CUDA 11's texture and surface references. No later nvcc compiles them, so this registers its own. */
#include "answers.h"

typedef struct { int x, y, z, w, kind; } Channels;
typedef struct { int normalized, filter, modes[3]; Channels channels; int rest[21]; } Reference;
typedef struct { unsigned x, y, z; } Dim3;
enum { FLOAT = 2, INFERRED = 4, SURFACE = 2, CLAMP = 1 };

void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(), __cudaRegisterFunction(), __cudaRegisterTexture(), __cudaRegisterSurface();
int cudaMalloc(), cudaMemcpy(), cudaMallocArray(), cudaMemcpy2DToArray(), cudaBindTexture(), cudaBindTexture2D(),
    cudaBindTextureToArray(), cudaBindSurfaceToArray(), cudaUnbindTexture(), cudaGetTextureAlignmentOffset(),
    cudaGetTextureReference(), cudaGetSurfaceReference(), cudaLaunchKernel(void *, Dim3, Dim3, void **, size_t, void *);

#define KERNEL(name, body)                                                                                   \
    ".visible .entry " name "(.param .u64 out) { .reg .u64 a, o; .reg .u32 t, u; .reg .f32 x, v<4>;\n"       \
    "ld.param.u64 a, [out]; mov.u32 t, %tid.x; mul.wide.u32 o, t, 4; add.u64 a, a, o; shl.b32 u, t, 2;\n"    \
    "cvt.rn.f32.u32 x, t; fma.rn.f32 x, x, 0.75, -1.0;\n" body "\nst.global.f32 [a], v0; ret; }\n"

static struct {
    uint32_t magic; uint16_t version, header; uint64_t size;
    struct { uint16_t kind, version; uint32_t header; uint64_t size, unused; uint16_t minor, major; uint32_t arch;
             uint64_t name, flags, rest[2]; } entry;
    char ptx[2048];
} fatbin = {0xBA55ED50, 1, 16, 64 + 2048, {1, 0x101, 64, 2048, 0, 4, 6, 52, 0, 0x11},
    ".version 6.4\n.target sm_52\n.address_size 64\n"
    ".global .texref line;\n.global .texref plane;\n.global .surfref sheet;\n"
    KERNEL("fetch", "tex.1d.v4.f32.s32 {v0, v1, v2, v3}, [line, {t}];")
    KERNEL("sample", "tex.2d.v4.f32.f32 {v0, v1, v2, v3}, [plane, {x, x}];")
    KERNEL("load", "suld.b.2d.b32.trap {v0}, [sheet, {u, t}];")};
static struct { int magic, version; void *data, *unused; } wrapper = {0x466243B1, 1, &fatbin};

static Channels floats = {32, 0, 0, 0, FLOAT}, sheet;
static Reference line = {0, 0, {CLAMP, CLAMP, CLAMP}, {32, 0, 0, 0, FLOAT}}, plane, stranger;
static char fetch[] = "fetch", sample[] = "sample", load[] = "load";
static void *out;

static void run(char *kernel, const char *what) {
    unsigned words[8];
    MUST(cudaLaunchKernel(kernel, (Dim3){1, 1, 1}, (Dim3){8, 1, 1}, (void *[]){&out}, 0, NULL));
    MUST(cudaMemcpy(words, out, sizeof words, INFERRED));
    printf("%s:", what);
    for (int i = 0; i < 8; i++) printf(" %x", words[i]);
    puts("");
}

int main(void) {
    line_buffered();
    plane = stranger = line, sheet = floats;
    void **handle = __cudaRegisterFatBinary(&wrapper);
    char *kernels[] = {fetch, sample, load};
    for (int i = 0; i < 3; i++)
        __cudaRegisterFunction(handle, kernels[i], kernels[i], kernels[i], -1, NULL, NULL, NULL, NULL, NULL);
    __cudaRegisterTexture(handle, &line, "line", "::line", 1, 0, 0);
    __cudaRegisterTexture(handle, &plane, "plane", "::plane", 2, 0, 0);
    __cudaRegisterSurface(handle, &sheet, "sheet", "::sheet", 2, 0);
    __cudaRegisterFatBinaryEnd(handle);

    char *data;
    void *array, *found;
    size_t offset = 1;
    float texels[1024];
    for (int i = 0; i < 1024; i++) texels[i] = i;
    MUST(cudaMalloc(&out, 32ul));
    MUST(cudaMalloc(&data, sizeof texels));
    MUST(cudaMemcpy(data, texels, sizeof texels, INFERRED));
    ASK(cudaGetTextureReference(&found, &line));
    SHOW(found == &line);
    ASK(cudaGetSurfaceReference(&found, &sheet));
    SHOW(found == &sheet);
    ASK(cudaGetTextureReference(&found, &stranger));
    ASK(cudaGetSurfaceReference(&found, &stranger));
    ASK(cudaGetTextureAlignmentOffset(&offset, &line));
    ASK(cudaBindTexture(&offset, &stranger, data, &floats, 24ul));
    ASK(cudaBindTexture(NULL, &line, data + 520, &floats, 16ul));
    ASK(cudaBindTexture(NULL, &line, data, &floats, 24ul));
    run(fetch, "linear");
    ASK(cudaBindTexture(&offset, &line, data + 520, &floats, 16ul));
    SHOW(offset);
    ASK(cudaGetTextureAlignmentOffset(&offset, &line));
    SHOW(offset);
    run(fetch, "with an offset");
    ASK(cudaBindTexture2D(&offset, &plane, data, &floats, 8ul, 8ul, 36ul));
    ASK(cudaBindTexture2D(&offset, &plane, data, &floats, 8ul, 8ul, 64ul));
    run(sample, "pitched");
    MUST(cudaMallocArray(&array, &floats, 8ul, 8ul, SURFACE));
    MUST(cudaMemcpy2DToArray(array, 0ul, 0ul, texels, 32ul, 32ul, 8ul, INFERRED));
    ASK(cudaBindTextureToArray(&plane, array, &floats));
    run(sample, "array");
    plane.filter = 1;
    run(sample, "filtered");
    plane.normalized = 1;
    ASK(cudaBindTextureToArray(&plane, array, &floats));
    run(sample, "normalised coordinates");
    ASK(cudaBindSurfaceToArray(&stranger, array, &floats));
    ASK(cudaBindSurfaceToArray(&sheet, array, &floats));
    run(load, "surface");
    ASK(cudaUnbindTexture(&line));
    ASK(cudaUnbindTexture(&line));
    ASK(cudaGetTextureAlignmentOffset(&offset, &line));
}
