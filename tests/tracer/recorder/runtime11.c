/* A program with a stand-in for CUDA 11's runtime linked into it, for driver.c. Like that runtime, it gets its
 * modules by no public call, and asks the driver for the registered names in them. Each argument is the number
 * of a source file whose kernel is launched, or `foreign` for a module that was never registered.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int cuInit(), cuMemAlloc_v2(), cuModuleGetFunction(), cuLaunchKernel();

#define PTX(file, name) \
    ".version 7.0\n.target sm_80\n.address_size 64\n// file " #file "\n" \
    ".entry " name "(.param .u64 data, .param .u32 count, .param .u32 value) { ret; }\n"
#define FATBIN(file, name) {0xBA55ED50, 1, 16, 64 + 192, {1, 0x101, 64, 192, .arch = 80}, PTX(file, name)}

static const struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
    struct {
        uint16_t kind, version;
        uint32_t header_size, size, unused[4], arch, more[8];
    } entry;
    char text[192];
} fatbins[] __attribute__((section(".nv_fatbin"))) = {FATBIN(0, "add"), FATBIN(1, "add"), FATBIN(2, "fault")};

static struct {
    uint32_t magic, version;
    const void *code, *parts;
} wrappers[] __attribute__((section(".nvFatBinSegment"))) = {
    {0x466243B1, 1, &fatbins[0]}, {0x466243B1, 1, &fatbins[1]}, {0x466243B1, 1, &fatbins[2]}};

static struct File {
    const char *name;
    char host, module;
} files[] = {{"add"}, {"add"}, {"fault"}};

static int launch(void *module, const char *name, void **parameters) {
    void *function;
    return cuModuleGetFunction(&function, module, name) ||
           cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL);
}

void **__cudaRegisterFatBinary(void *wrapper) { return malloc(sizeof wrapper); }
void __cudaRegisterFunction(void **handle, const char *host, const char *device, const char *name) {}
int cudaBindTexture(void) { return 0; }

int cudaLaunchKernel(const char *host, uint64_t xy, uint32_t z, uint64_t block_xy, uint32_t block_z, void **parameters) {
    struct File *file = files;
    while (&file->host != host) file++;
    return launch(&file->module, file->name, parameters);
}

int main(int argc, char **argv) {
    uint64_t data, zero = 0;
    void *parameters[] = {&data, &zero, &zero};
    for (struct File *file = files; file < files + 3; file++)
        __cudaRegisterFunction(__cudaRegisterFatBinary(&wrappers[file - files]), &file->host, file->name, file->name);
    cuInit(0), cuMemAlloc_v2(&data, 4096ul);
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], "foreign")) launch(&data, "add", parameters);
        else cudaLaunchKernel(&files[atoi(argv[i])].host, 1, 1, 1, 1, parameters);
}
