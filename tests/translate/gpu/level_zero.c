/* A stand-in for a Level Zero driver, for the real loader. Device memory is the host's, and a command does nothing
 * until its queue is synchronised. A launch writes down what it was given. Device 0 is integrated, device 1 has
 * no sub-groups of 32, and device 2 is discrete. Queue group 0 only copies.
 */
#include <assert.h>
#include <level_zero/ze_ddi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = ZE_RESULT_SUCCESS, DEVICES = 3 };

typedef struct {
    uint64_t indirect, block, shared, grid[3], first_parameter;
    const uint64_t *arguments;
} Kernel;

typedef struct {
    void *to;
    const void *from;
    size_t size;
    int pattern, closed;
    Kernel *kernel;
} List;

Kernel launched;
int kernel_status;
static char devices[DEVICES];

static int succeed(void) { return OK; }
static int make(void **handle, size_t size) { return *handle = calloc(1, size), OK; }
static int destroy(void *handle) { return free(handle), OK; }
static int drivers(uint32_t *count, void **handles) { return *count = 1, handles ? *handles = &launched, OK : OK; }
static int context(void *driver, void *description, void **handle) { return make(handle, 1); }

static int list_devices(void *driver, uint32_t *count, void **handles) {
    for (int i = 0; handles && i < DEVICES; i++) handles[i] = devices + i;
    return *count = DEVICES, OK;
}

static int properties(char *device, ze_device_properties_t *out) {
    out->flags = device == devices ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0;
    out->numSlices = 2, out->numSubslicesPerSlice = 4;
    return sprintf(out->name, "GPU %d", (int)(device - devices)), OK;
}

static int compute(char *device, ze_device_compute_properties_t *out) {
    out->maxTotalGroupSize = 512, out->maxSharedLocalMemory = 65536, out->numSubGroupSizes = 2;
    return out->subGroupSizes[0] = 16, out->subGroupSizes[1] = device == devices + 1 ? 8 : 32, OK;
}

static int modules(void *device, ze_device_module_properties_t *out) {
    return out->spirvVersionSupported = 0x10003, out->flags = ZE_DEVICE_MODULE_FLAG_FP16, OK;
}

static int groups(void *device, uint32_t *count, ze_command_queue_group_properties_t *out) {
    if (out) {
        assert(out[1].stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
        out[0].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        out[1].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    }
    return *count = 2, OK;
}

static int memories(void *device, uint32_t *count, ze_device_memory_properties_t *out) {
    if (out) out->totalSize = 8ul << 30;
    return *count = 1, OK;
}

static int allocate(void *context, void *description, size_t size, size_t alignment, void *device, void **out) {
    if (size > 4ul << 30) return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    return posix_memalign(out, alignment, size) ? ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY : OK;
}
static int release(void *context, void *memory) { return destroy(memory); }

static int queue(void *context, void *device, ze_command_queue_desc_t *description, void **handle) {
    return assert(description->ordinal == 1), make(handle, sizeof(List *));
}
static int list(void *context, void *device, ze_command_list_desc_t *description, void **handle) {
    return assert(description->commandQueueGroupOrdinal == 1), make(handle, sizeof(List));
}
static int append(List *list, List command) { return assert(!list->closed), *list = command, OK; }
static int reset(List *list) { return *list = (List){0}, OK; }
static int close_list(List *list) { return list->closed = 1, OK; }
static int copy(List *list, void *to, void *from, size_t size) { return append(list, (List){to, from, size}); }
static int fill(List *list, void *to, uint8_t *pattern, size_t bytes, size_t size) {
    return assert(bytes == 1), append(list, (List){to, NULL, size, *pattern});
}
static int launch(List *list, Kernel *kernel, ze_group_count_t *grid) {
    kernel->grid[0] = grid->groupCountX, kernel->grid[1] = grid->groupCountY, kernel->grid[2] = grid->groupCountZ;
    return append(list, (List){.kernel = kernel});
}
static int execute(List **queue, uint32_t count, List **lists) {
    return assert(!*queue && lists[0]->closed), *queue = lists[0], OK;
}

static int synchronize(List **queue, uint64_t timeout) {
    List *list = *queue;
    if (!list) return OK;
    if (list->kernel && kernel_status) return kernel_status;
    if (list->kernel) launched = *list->kernel, launched.first_parameter = *launched.arguments;
    else if (list->from) memcpy(list->to, list->from, list->size);
    else memset(list->to, list->pattern, list->size);
    return *queue = NULL, OK;
}

static int build(void *context, void *device, ze_module_desc_t *source, void **module, void **log) {
    make(log, 1);
    return *(uint32_t *)source->pInputModule == 0x07230203 ? make(module, 1) : ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
}
static int read_log(void *log, size_t *size, char *text) {
    if (text) strcpy(text, "not SPIR-V");
    return *size = sizeof "not SPIR-V", OK;
}
static int kernel(void *module, void *description, void **handle) { return make(handle, sizeof(Kernel)); }
static int set_indirect(Kernel *kernel, uint32_t flags) { return kernel->indirect = flags, OK; }
static int set_block(Kernel *kernel, uint32_t x) { return kernel->block = x, OK; }
static int set_argument(Kernel *kernel, uint32_t index, size_t size, const uint64_t **value) {
    if (index) return assert(!value), kernel->shared = size, OK;
    return kernel->arguments = *value, OK;
}

#define TABLE(Name, name, ...) \
    ze_result_t zeGet##Name##ProcAddrTable(ze_api_version_t version, ze_##name##_dditable_t *table) { \
        return *table = (ze_##name##_dditable_t){__VA_ARGS__}, OK; \
    }
#define F(field, function) .pfn##field = (void *)function
TABLE(Global, global, F(Init, succeed))
TABLE(Driver, driver, F(Get, drivers))
TABLE(Context, context, F(Create, context))
TABLE(Device, device, F(Get, list_devices), F(GetProperties, properties), F(GetComputeProperties, compute),
      F(GetModuleProperties, modules), F(GetCommandQueueGroupProperties, groups), F(GetMemoryProperties, memories))
TABLE(Mem, mem, F(AllocDevice, allocate), F(Free, release))
TABLE(CommandQueue, command_queue, F(Create, queue), F(ExecuteCommandLists, execute), F(Synchronize, synchronize))
TABLE(CommandList, command_list, F(Create, list), F(Reset, reset), F(Close, close_list), F(AppendMemoryCopy, copy),
      F(AppendMemoryFill, fill), F(AppendLaunchKernel, launch))
TABLE(Module, module, F(Create, build), F(Destroy, destroy))
TABLE(ModuleBuildLog, module_build_log, F(GetString, read_log), F(Destroy, destroy))
TABLE(Kernel, kernel, F(Create, kernel), F(Destroy, destroy), F(SetIndirectAccess, set_indirect),
      F(SetGroupSize, set_block), F(SetArgumentValue, set_argument))
