/* Kernel launches, by whichever call they come. */
#include "internal.h"

enum { MOST_PARAMETER_BYTES = 1 << 15, MOST_EXTRAS = 16 };

/* The driver is the one to find fault with the program's pointers, so reading through them must not crash. */
static bool read_safely(const Call *call, void *into, const void *from, size_t size) {
    return api_read(&call->registers->frame, into, (uintptr_t)from, size) == size;
}

static void gather_extra(const Call *call, Launch *launch, void **extra) {
    const void *buffer = NULL;
    size_t size = 0;
    for (int i = 0; i < MOST_EXTRAS && extra[i]; i += 2) {
        if ((uintptr_t)extra[i] == EXTRA_BUFFER) buffer = extra[i + 1];
        if ((uintptr_t)extra[i] == EXTRA_SIZE) read_safely(call, &size, extra[i + 1], sizeof size);
    }
    size = MIN(size, MOST_PARAMETER_BYTES);
    if (!launch->size) launch->parameters = resized(launch->parameters, launch->size = size);
    read_safely(call, launch->parameters, buffer, MIN(size, launch->size));
}

/* A program may fix a kernel's cluster by attributes, and then launch it plainly. Few do, so the driver is
   asked about kernels only once it has happened. */
static bool clusters_fixed;

/* The variant is the attribute's place among the arguments. */
static void set_attribute(Call *call) {
    uint32_t attribute = arg(call, call->variant);
    if (proceed(call) || attribute - REQUIRED_CLUSTER >= 3) return;
    lock();
    clusters_fixed = true;
    unlock();
}

static void find_cluster(Launch *launch) {
    uint32_t *cluster = launch->cluster, fixed[3] = {0};
    Handle function;
    if (!clusters_fixed || cluster[0] * cluster[1] * cluster[2] > 1) return;
    const Function *known = function_of(launch->function);
    if (!known || !known->is_kernel || CU(cuKernelGetFunction, &function, launch->function))
        function = launch->function;
    for (int i = 0; i < 3; i++) CU(cuFuncGetAttribute, &fixed[i], REQUIRED_CLUSTER + i, function);
    if (*fixed) memcpy(cluster, fixed, sizeof fixed);
}

/* Fills in the kernel and its parameters, which the caller frees. The lock is held. */
bool describe_launch(const Call *call, Launch *launch, void **parameters, void **extra) {
    Kernel *kernel = launch->kernel = kernel_of(call->id, launch->function, launch->context);
    if (!kernel) return false;
    find_cluster(launch);
    launch->parameters = zeroed(launch->size = kernel->parameter_bytes);
    if (!parameters && extra) gather_extra(call, launch, extra);
    for (uint32_t i = 0; parameters && i < kernel->parameter_count; i++)
        read_safely(call, launch->parameters + kernel->parameters[i].offset, parameters[i],
                    kernel->parameters[i].size);
    return true;
}

static void launch_unseen(Call *call) {
    if (proceed(call) || !recording) return;
    lock();
    generation++;
    unlock();
    note_gap("work that %s started has no step", call->hook->name);
}

static void handle(Call *call, Launch launch, Handle stream, void **parameters, void **extra) {
    identify_launched(launch.function);
    if (is_capturing(stream)) return capture_launch(call, stream, launch, parameters, extra);
    Handle owner = 0;
    lock();
    launch.context = current_context();
    if (!launch.context && !CU(cuStreamGetCtx, stream, &owner)) launch.context = context_of(owner);
    bool known = describe_launch(call, &launch, parameters, extra);
    unlock();
    if (known) run_launch((Work){call->id, .stream = stream}, &launch, issue_call, call);
    else launch_unseen(call);
    free(launch.parameters);
}

/* The variant is true for a cooperative launch. */
static void launch_plainly(Call *call) {
    Launch launch = {arg(call, 0), .shared = arg(call, 7), .cooperative = call->variant};
    for (int i = 0; i < 3; i++) launch.grid[i] = arg(call, 1 + i), launch.block[i] = arg(call, 4 + i);
    handle(call, launch, stream_arg(call, 8), pointer(call, 9), call->variant ? NULL : pointer(call, 10));
}

static void launch_configured(Call *call) {
    LaunchConfig config;
    if (!read_safely(call, &config, pointer(call, 0), sizeof config)) return (void)proceed(call);
    Launch launch = {arg(call, 1), .shared = config.shared};
    memcpy(launch.grid, config.grid, sizeof launch.grid);
    memcpy(launch.block, config.block, sizeof launch.block);
    LaunchAttribute attribute;
    for (uint32_t i = 0;
         i < config.attribute_count && read_safely(call, &attribute, config.attributes + i, sizeof attribute);
         i++) {
        if (attribute.id == ATTRIBUTE_COOPERATIVE) launch.cooperative = attribute.value[0];
        if (attribute.id == ATTRIBUTE_CLUSTER) memcpy(launch.cluster, attribute.value, sizeof launch.cluster);
    }
    handle(call, launch, explicit_stream(call->hook, config.stream), pointer(call, 2), pointer(call, 3));
}

/* What cuLaunchGrid launches a function with. Calls set it piece by piece. */
typedef struct {
    uint32_t block[3], shared;
    uint8_t parameters[MOST_PARAMETER_BYTES];
} Settings;

static Map settings;

/* Those of the call's function. The lock is held. */
static Settings *settings_of(const Call *call) {
    Settings *found = map_get(&settings, arg(call, 0));
    if (!found) {
        map_set(&settings, arg(call, 0), found = zeroed(sizeof *found));
        found->block[0] = found->block[1] = found->block[2] = 1;
    }
    return found;
}

enum { SET_BLOCK, SET_SHARED, SET_INTEGER, SET_FLOAT, SET_BYTES };

static void set_up_launch(Call *call) {
    uint32_t first = arg32(call, 1), second = arg32(call, 2), third = arg32(call, 3);
    const void *value = call->variant == SET_BYTES ? pointer(call, 2) : &second;
    size_t size = call->variant == SET_BYTES ? third : sizeof second;
    if (call->variant == SET_FLOAT) memcpy(&second, call->registers->frame.sse, sizeof second);
    if (proceed(call) || !arg(call, 0)) return;
    lock();
    Settings *set = settings_of(call);
    if (call->variant == SET_BLOCK) set->block[0] = first, set->block[1] = second, set->block[2] = third;
    else if (call->variant == SET_SHARED) set->shared = first;
    else if (size && first + size <= sizeof set->parameters) memcpy(set->parameters + first, value, size);
    unlock();
}

/* The variant is the number of arguments after the function: none, the grid, or the grid and a stream. */
static void launch_as_set_up(Call *call) {
    if (!arg(call, 0)) return launch_unseen(call);
    lock();
    Settings *set = settings_of(call);
    unlock();
    Launch launch = {arg(call, 0), .grid = {1, 1, 1}, .shared = set->shared};
    if (call->variant) launch.grid[0] = arg(call, 1), launch.grid[1] = arg(call, 2);
    memcpy(launch.block, set->block, sizeof launch.block);
    size_t size = sizeof set->parameters;
    void *extra[] = {(void *)EXTRA_BUFFER, set->parameters, (void *)EXTRA_SIZE, &size, NULL};
    handle(call, launch, stream_arg(call, call->variant == 3 ? 3 : -1), NULL, extra);
}

const Handler launch_handlers[] = {
    {"cuLaunchKernel", launch_plainly, false},
    {"cuLaunchCooperativeKernel", launch_plainly, true},
    {"cuLaunchKernelEx", launch_configured},
    {"cuFuncSetAttribute", set_attribute, 1},
    {"cuKernelSetAttribute", set_attribute, 0},
    {"cuFuncSetBlockShape", set_up_launch, SET_BLOCK},
    {"cuFuncSetSharedSize", set_up_launch, SET_SHARED},
    {"cuParamSeti", set_up_launch, SET_INTEGER},
    {"cuParamSetf", set_up_launch, SET_FLOAT},
    {"cuParamSetv", set_up_launch, SET_BYTES},
    {"cuLaunch", launch_as_set_up, 0},
    {"cuLaunchGrid", launch_as_set_up, 2},
    {"cuLaunchGridAsync", launch_as_set_up, 3},
    {"cuLaunchCooperativeKernelMultiDevice", launch_unseen},
    {"cuMemBatchDecompressAsync", launch_unseen},
    {0},
};
