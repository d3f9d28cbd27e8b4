/* NVRTC, nvJitLink and cuLink turn PTX into a cubin that no longer holds it. The recorder is told what went
 * in and what came out, and finds the PTX again when that cubin is loaded.
 */
#include <stdio.h>

#include "internal.h"

#define CALL(function, ...) call_original(call, function, (uint64_t[11]){__VA_ARGS__})

/* nvJitLink's exports may carry a release, as in __nvJitLinkCreate_12_4, which the other function then
 * shares. */
static int call_original(const Call *call, const char *name, const uint64_t arguments[11]) {
    char full[128];
    const char *own = call->hook->name, *release = strchr(own + 2, '_');
    bool versioned = *own == '_' && release;
    snprintf(full, sizeof full, "%s%s%s", versioned ? "__" : "", name, versioned ? release : "");
    void *function = find_original(call->hook, full);
    return function ? call_untraced(function, arguments) : -1;
}

/* Makes what a pair of functions give for `source` the only input of the call's job, if they give anything.
 */
static void send_ptx(const Call *call, uint64_t source, const char *measure, const char *get) {
    size_t size = 0;
    if (CALL(measure, source, (uint64_t)&size) || size < 2) return;
    char *ptx = zeroed(size);
    if (!CALL(get, source, (uint64_t)ptx)) {
        send_job(ASK_FORGET, arg(call, 0), NULL, 0);
        send_job(ASK_SOURCE, arg(call, 0), ptx, strlen(ptx));
    }
    free(ptx);
}

static void get_compiled(Call *call) {
    size_t size = 0;
    if (proceed(call) || CALL("nvrtcGetCUBINSize", arg(call, 0), (uint64_t)&size) || !size) return;
    send_ptx(call, arg(call, 0), "nvrtcGetPTXSize", "nvrtcGetPTX");
    send_built(arg(call, 0), pointer(call, 1));
    send_job(ASK_FORGET, arg(call, 0), NULL, 0);
}

/* Link-time optimisation starts from no PTX. So a second job is given the same inputs, to make some.
 */
static Map ptx_jobs;

static uint64_t ptx_job_of(uint64_t job, bool take) {
    lock();
    void *ptx_job = take ? map_take(&ptx_jobs, job) : map_get(&ptx_jobs, job);
    unlock();
    return (uint64_t)ptx_job;
}

static void create_link(Call *call) {
    if (proceed(call)) return;
    size_t count = arg32(call, 1);
    const char **options = zeroed(8 * (count + 1));
    bool optimises = false;
    for (size_t i = 0; i < count; i++)
        optimises |= !strcmp(options[i] = ((const char **)arg(call, 2))[i], "-lto");
    options[count] = "-ptx";
    void *ptx_job = NULL;
    if (optimises && !CALL("nvJitLinkCreate", (uint64_t)&ptx_job, count + 1, (uint64_t)options)) {
        lock();
        map_set(&ptx_jobs, pointee(call, 0), ptx_job);
        unlock();
    }
    free(options);
}

/* An input that the second job refuses leaves it nothing true to make. */
static bool add_to_both_jobs(Call *call) {
    if (proceed(call)) return false;
    uint64_t ptx_job = ptx_job_of(arg(call, 0), false);
    if (ptx_job && call_untraced(call->hook->original, (uint64_t[11]){ptx_job, arg(call, 1), arg(call, 2),
                                                                      arg(call, 3), arg(call, 4)}))
        ptx_job_of(arg(call, 0), true), CALL("nvJitLinkDestroy", (uint64_t)&ptx_job);
    return true;
}

static void add_data(Call *call) {
    if (add_to_both_jobs(call)) send_job(ASK_SOURCE, arg(call, 0), pointer(call, 2), arg(call, 3));
}

static void add_file(Call *call) {
    size_t size = 0;
    void *data = add_to_both_jobs(call) ? read_image(pointer(call, 2), &size) : NULL;
    if (size) send_job(ASK_SOURCE, arg(call, 0), data, size);
    free(data);
}

static void complete_link(Call *call) {
    if (!proceed(call) && arg(call, 1)) send_built(arg(call, 0), (void *)pointee(call, 1));
}

static void get_linked(Call *call) {
    if (proceed(call)) return;
    uint64_t ptx_job = ptx_job_of(arg(call, 0), true);
    if (ptx_job && !CALL("nvJitLinkComplete", ptx_job))
        send_ptx(call, ptx_job, "nvJitLinkGetLinkedPtxSize", "nvJitLinkGetLinkedPtx");
    if (ptx_job) CALL("nvJitLinkDestroy", (uint64_t)&ptx_job);
    send_built(arg(call, 0), pointer(call, 1));
}

/* The variant is true if the job is given by a pointer to it. */
static void destroy(Call *call) {
    uint64_t job = call->variant && arg(call, 0) ? pointee(call, 0) : arg(call, 0),
             ptx_job = ptx_job_of(job, true);
    if (ptx_job) CALL("nvJitLinkDestroy", (uint64_t)&ptx_job);
    send_job(ASK_FORGET, job, NULL, 0);
    proceed(call);
}

const Handler compiler_handlers[] = {
    {"nvrtcGetCUBIN", get_compiled},
    {"cuLinkAddData*", add_data},
    {"cuLinkAddFile*", add_file},
    {"cuLinkComplete", complete_link},
    {"cuLinkDestroy", destroy, false},
    {"nvJitLinkCreate", create_link},
    {"nvJitLinkAddData", add_data},
    {"nvJitLinkAddFile", add_file},
    {"nvJitLinkGetLinkedCubin", get_linked},
    {"nvJitLinkDestroy", destroy, true},
    {"__nvJitLinkCreate_*", create_link},
    {"__nvJitLinkAddData_*", add_data},
    {"__nvJitLinkAddFile_*", add_file},
    {"__nvJitLinkGetLinkedCubin_*", get_linked},
    {"__nvJitLinkDestroy_*", destroy, true},
    {0},
};
