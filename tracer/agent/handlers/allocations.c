/* The calls that make, share and free memory. */
#include "internal.h"

static void share(Allocation *allocation) {
    if (!allocation || allocation->exported) return;
    allocation->shared = allocation->exported = true;
    emit(EVENT_SHARED, WORDS(allocation->id), NULL, 0);
}

static void add(const Call *call, Allocation allocation) {
    lock();
    if (!allocation.context) allocation.context = current_context();
    add_allocation(call->id, 0, allocation, NULL);
    unlock();
}

static void allocate(Call *call) {
    if (!proceed(call))
        add(call, (Allocation){.address = pointee(call, 0), .size = arg(call, 1), .kind = call->variant});
}

static void allocate_pitched(Call *call) {
    if (!proceed(call))
        add(call, (Allocation){.address = pointee(call, 0), .size = pointee(call, 1) * arg(call, 3)});
}

/* The variant is the stream's parameter. In a capture it makes a graph's node instead. */
static void allocate_in_stream(Call *call) {
    if (!proceed(call) && !is_capturing(stream_arg(call, call->variant)))
        add(call, (Allocation){.address = pointee(call, 0), .size = arg(call, 1), .outlives_context = true});
}

static void register_host(Call *call) {
    if (!proceed(call))
        add(call,
            (Allocation){
                .address = arg(call, 0), .size = arg(call, 1), .kind = MEMORY_PINNED, .registered = true});
}

/* Memory of another process, or of a graphics API. */
static void import(Call *call) {
    Allocation allocation = {.exported = true};
    if (!proceed(call) &&
        !CU(cuMemGetAddressRange_v2, &allocation.address, &allocation.size, pointee(call, 0)))
        add(call, allocation);
}

/* A graphics resource has an address only while it is mapped. */
static void import_mapped(Call *call) {
    if (proceed(call) || !arg(call, 0) || !arg(call, 1)) return;
    add(call, (Allocation){.address = pointee(call, 0),
                           .size = pointee(call, 1),
                           .exported = true,
                           .resource = arg(call, 2)});
}

static void unmap_resources(Call *call) {
    finish_group(true);
    if (proceed(call)) return;
    const Handle *resources = pointer(call, 1);
    lock();
    for (uint32_t n = 0; n < arg32(call, 0); n++)
        for (size_t i = allocations.count; i--;)
            if (allocations.items[i]->resource == resources[n])
                remove_allocation(call->id, 0, allocations.items[i]);
    unlock();
}

static void export(Call *call) { share(allocation_at(arg(call, 1))); }

/* The tables are changed first: once the driver has freed an address, another thread may be given it. */
static void release(Call *call) {
    if (call->variant && is_capturing(stream_arg(call, call->variant))) return (void)proceed(call);
    finish_group(!call->variant);
    lock();
    scan_before_freeing(call->id, arg(call, 0));
    Allocation *found = allocation_at(arg(call, 0)), was = found ? *found : (Allocation){0};
    bool ends = found && found->address == arg(call, 0) && !found->module && !found->mapped;
    if (ends) remove_allocation(call->id, 0, found);
    unlock();
    if (proceed(call) && ends)
        add(call, (Allocation){.address = was.address,
                               .size = was.size,
                               .kind = was.kind,
                               .context = was.context,
                               .shared = was.shared,
                               .exported = was.exported,
                               .registered = was.registered,
                               .outlives_context = was.outlives_context});
}

/* A mapping can be read only once access to it has been granted. */
typedef struct {
    uint64_t address, size;
    Handle physical; /* 0 once the handle is released */
    bool is_shared;  /* with another process, or another address */
} Mapping;

static VECTOR(Mapping) waiting;
static Map shared_handles;

/* Says whether it is mapped anywhere. */
static bool share_mappings_of(Handle physical) {
    bool found = false;
    EACH(mapping, waiting)
        if (mapping->physical == physical) found = mapping->is_shared = true;
    EACH(each, allocations)
        if ((*each)->physical == physical) share(*each), found = true;
    return found;
}

/* The variant is true for an import. */
static void share_handle(Call *call) {
    Handle physical = call->variant ? pointee(call, 0) : arg(call, 1);
    map_set(&shared_handles, physical, &shared_handles);
    share_mappings_of(physical);
}

/* Memory that was opened several times stays until it has been closed as often. */
static void close_import(Call *call) {
    release(call);
    Allocation allocation = {.exported = true};
    lock();
    bool known = allocation_at(arg(call, 0));
    unlock();
    if (!known && !CU(cuMemGetAddressRange_v2, &allocation.address, &allocation.size, arg(call, 0)))
        add(call, allocation);
}

static void release_handle(Call *call) {
    if (arg(call, 0)) map_take(&shared_handles, arg(call, 0));
    EACH(mapping, waiting)
        if (mapping->physical == arg(call, 0)) mapping->physical = 0;
    EACH(each, allocations)
        if ((*each)->physical == arg(call, 0)) (*each)->physical = 0;
}

static void map(Call *call) {
    bool is_shared = share_mappings_of(arg(call, 3)) || map_get(&shared_handles, arg(call, 3));
    PUSH(waiting, (Mapping){arg(call, 0), arg(call, 1), arg(call, 3), is_shared});
}

static void take_waiting(const Call *call, bool granted) {
    for (size_t i = 0; i < waiting.count;) {
        Mapping mapping = waiting.items[i];
        if (mapping.address - arg(call, 0) >= arg(call, 1)) {
            i++;
            continue;
        }
        REMOVE(waiting, i);
        Allocation made = {.address = mapping.address,
                           .size = mapping.size,
                           .context = current_context(),
                           .mapped = true,
                           .physical = mapping.physical,
                           .exported = mapping.is_shared,
                           .outlives_context = true};
        if (granted) add_allocation(call->id, 0, made, NULL);
    }
}

static void set_access(Call *call) {
    const struct {
        uint32_t type, id, flags;
    } *access = pointer(call, 2);
    if (arg(call, 3) && access->flags) take_waiting(call, true);
}

static void unmap(Call *call) {
    scan_before_freeing(call->id, arg(call, 0));
    const Allocation *first = allocation_at(arg(call, 0));
    take_waiting(call, false);
    if (first && first->mapped && first->address == arg(call, 0))
        remove_range(call->id, arg(call, 0), arg(call, 1));
}

const Handler allocation_handlers[] = {
    {"cuMemAlloc_v2", allocate, MEMORY_DEVICE},
    {"cuMemAllocManaged", allocate, MEMORY_MANAGED},
    {"cuMemAllocHost_v2", allocate, MEMORY_PINNED},
    {"cuMemHostAlloc", allocate, MEMORY_PINNED},
    {"cuMemAllocPitch_v2", allocate_pitched},
    {"cuMemAllocAsync", allocate_in_stream, 2},
    {"cuMemAllocFromPoolAsync", allocate_in_stream, 3},
    {"cuMemHostRegister*", register_host},
    {"cuIpcOpenMemHandle*", import},
    {"cuMemPoolImportPointer", import},
    {"cuExternalMemoryGetMappedBuffer", import},
    {"cuGraphicsResourceGetMappedPointer_v2", import_mapped},
    {"cuGraphicsUnmapResources", unmap_resources},
    {"cuIpcGetMemHandle", export, .when = AFTER},
    {"cuMemPoolExportPointer", export, .when = AFTER},
    {"cuMemImportFromShareableHandle", share_handle, true, AFTER},
    {"cuMemExportToShareableHandle", share_handle, false, AFTER},
    {"cuMemRelease", release_handle, .when = BEFORE},
    {"cuMemFree_v2", release},
    {"cuMemFreeHost", release},
    {"cuMemHostUnregister", release},
    {"cuIpcCloseMemHandle", close_import},
    {"cuMemFreeAsync", release, 1},
    {"cuMemMap", map, .when = AFTER},
    {"cuMemSetAccess", set_access, .when = AFTER},
    {"cuMemUnmap", unmap, .when = BEFORE_WHEN_IDLE},
    {0},
};
