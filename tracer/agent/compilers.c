/* NVRTC, nvJitLink and cuLink turn PTX into a cubin that no longer holds it. The recorder is told what went in
 * and what came out, and finds the PTX again when that cubin is loaded.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

static void tell(enum Question kind, uint64_t job, const void *data, size_t size) {
    if (size < 1 << 30) free(ask(kind, WORDS(job), data, size, NULL, 0).block);
}

static void send_built(uint64_t job, const void *image) { tell(ASK_BUILT, job, image, image_size(image)); }

/* A program linked from relocatable device code lists the fatbins that it was linked from. */
void send_linked_sources(const void *wrapper) {
    const struct { uint32_t magic, version; const void *linked, *const *parts; } *header = wrapper;
    if (header->version != 2 || !header->parts) return;
    for (const void *const *part = header->parts; *part; part++)
        tell(ASK_SOURCE, (uint64_t)wrapper, unwrapped(*part), image_size(unwrapped(*part)));
    send_built((uint64_t)wrapper, header->linked);
    tell(ASK_FORGET, (uint64_t)wrapper, NULL, 0);
}

/* Sends the PTX that a pair of functions such as nvrtcGetPTXSize and nvrtcGetPTX give, if they give any. */
static void send_ptx(const Call *call, void *measure, void *get) {
    size_t size = 0;
    if (!measure || !get || call_muted(measure, (uint64_t[11]){arg(call, 0), (uint64_t)&size}) || size < 2) return;
    char *ptx = zeroed(size);
    if (!call_muted(get, (uint64_t[11]){arg(call, 0), (uint64_t)ptx})) tell(ASK_SOURCE, arg(call, 0), ptx, strlen(ptx));
    free(ptx);
}

static void get_compiled(Call *call) {
    size_t size = 0;
    void *measure = sibling(call->hook, "nvrtcGetCUBINSize");
    if (proceed(call) || !measure || call_muted(measure, (uint64_t[11]){arg(call, 0), (uint64_t)&size}) || !size) return;
    send_ptx(call, sibling(call->hook, "nvrtcGetPTXSize"), sibling(call->hook, "nvrtcGetPTX"));
    send_built(arg(call, 0), pointer(call, 1));
    tell(ASK_FORGET, arg(call, 0), NULL, 0);
}

static void add_data(Call *call) {
    if (!proceed(call)) tell(ASK_SOURCE, arg(call, 0), pointer(call, 2), arg(call, 3));
}

static void add_file(Call *call) {
    struct stat status;
    int file = proceed(call) ? -1 : open(pointer(call, 2), O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    void *data = fstat(file, &status) ? MAP_FAILED : mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (data == MAP_FAILED) return;
    tell(ASK_SOURCE, arg(call, 0), data, status.st_size);
    munmap(data, status.st_size);
}

static void complete_link(Call *call) {
    if (!proceed(call) && arg(call, 1)) send_built(arg(call, 0), (void *)pointee(call, 1));
}

static void get_linked(Call *call) {
    if (!proceed(call)) send_built(arg(call, 0), pointer(call, 1));
}

/* The variant is true if the job is given by a pointer to it. */
static void destroy(Call *call) {
    if (arg(call, 0)) tell(ASK_FORGET, call->variant ? pointee(call, 0) : arg(call, 0), NULL, 0);
    proceed(call);
}

const Handler compiler_handlers[] = {
    {"nvrtcGetCUBIN", get_compiled},
    {"cuLinkAddData*", add_data},
    {"cuLinkAddFile*", add_file},
    {"cuLinkComplete", complete_link},
    {"cuLinkDestroy", destroy, false},
    {"nvJitLinkAddData", add_data},
    {"nvJitLinkAddFile", add_file},
    {"nvJitLinkGetLinkedCubin", get_linked},
    {"nvJitLinkDestroy", destroy, true},
    {"__nvJitLinkAddData_*", add_data},
    {"__nvJitLinkAddFile_*", add_file},
    {"__nvJitLinkGetLinkedCubin_*", get_linked},
    {"__nvJitLinkDestroy_*", destroy, true},
    {0},
};
