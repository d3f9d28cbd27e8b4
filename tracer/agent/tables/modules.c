/* Images, and the modules and kernels that come of them.
 *
 * A program loads far more code than it runs, so an image is only held on to when it is loaded. It goes to
 * the recorder when a kernel of it is first launched or a variable of it is first asked for, once for each
 * context.
 */
#include "tables.h"

enum { MOST_PARAMETERS = 32768, LARGEST_TABLE = 1 << 16 };

Map images;
static Map functions;
static Image unseen; /* stands for whatever was loaded in a way that we cannot see */

static void add_variable(uint64_t call, const Image *image, Module *module, const char *tagged,
                         uint64_t *step) {
    const char *name = tagged + 1;
    Allocation variable = {.kind = MEMORY_GLOBAL, .context = module->context, .module = module};
    variable.shared = *tagged == 'M';
    if (!image->is_library) CU(cuModuleGetGlobal_v2, &variable.address, &variable.size, image->handle, name);
    else if (!variable.shared ||
             CU(cuLibraryGetManaged, &variable.address, &variable.size, image->handle, name))
        CU(cuLibraryGetGlobal, &variable.address, &variable.size, image->handle, name);
    if (!variable.address || !variable.size || (variable.shared && allocation_at(variable.address))) return;
    add_allocation(call, *step = *step ? *step : plain_step(call, STEP_ALLOCATE), variable, name);

    if (*tagged != 'T' || variable.size > LARGEST_TABLE || !prepare_staging(module->context)) return;
    size_t length = strlen(name);
    char *message = memcpy(zeroed(length + variable.size), name, length);
    if (!read_back(module->context, message + length, variable.address, variable.size))
        emit(EVENT_VARIABLE, WORDS(module->id, length), message, length + variable.size);
    free(message);
}

Module *module_of(uint64_t call, Image *image, Context *context) {
    EACH(known, image->modules)
        if ((*known)->context == context) return *known;
    const char *origin = image->origin ? image->origin : "", *forced = getenv("CUDA_FORCE_PTX_JIT");
    if (!session[SESSION_NATIVE]) describe_device(context);
    if (image->wrapper) send_linked_sources(image->wrapper);
    Answer found = ask(
        ASK_MODULE,
        WORDS(image->call, context->device, context->capability, forced && *forced == '1', strlen(origin)),
        origin, strlen(origin), image->data, image->size < MOST_IMAGE_BYTES ? image->size : 0);
    if (!found.block) return NULL;
    Module *module = copy_of(&(Module){found.words[0], context, found.words[1]}, sizeof *module);
    PUSH(image->modules, module);
    uint64_t step = 0;
    int mode = relax_capture_mode(found.size);
    for (const char *name = found.bytes; name < found.bytes + found.size; name += strlen(name) + 1)
        add_variable(call, image, module, name, &step);
    restore_capture_mode(mode);
    free(found.block);
    return module;
}

/* Kernels and modules are never freed: a graph may still point to one. */
static void remove_function(Handle handle) {
    Function *function = map_take(&functions, handle);
    if (function) free(function->name), free(function->kernels.items), free(function);
}

Function *add_function(Handle handle, Image *image, const char *name, bool is_kernel) {
    Function *function = map_get(&functions, handle);
    if (function && function->image == image && !strcmp(function->name, name)) return function;
    function = copy_of(&(Function){image, copy_of(name, strlen(name)), is_kernel}, sizeof *function);
    remove_function(handle);
    map_set(&functions, handle, function);
    PUSH(image->functions, handle);
    return function;
}

Image *image_of(Handle handle) {
    Image *image = map_get(&images, handle);
    return image ? image : &unseen;
}

/* The library whose module this is. Only those that have the kernel are asked, since asking loads them. */
static Image *library_of(Handle module, const char *name) {
    for (size_t i = 0; i < images.capacity; i++) {
        Image *image = images.pairs[i].value;
        Handle found;
        if (image && image->is_library && !CU(cuLibraryGetKernel, &found, image->handle, name) &&
            !CU(cuLibraryGetModule, &found, image->handle) && found == module)
            return image;
    }
    return &unseen;
}

/* A handle that came from an enumeration or out of a graph has not been past us. */
Function *function_of(Handle handle) {
    Function *function = map_get(&functions, handle);
    const char *name;
    Handle owner = 0;
    if (function || !handle) return function;
    if (!CU(cuFuncGetName, &name, handle) && !CU(cuFuncGetModule, &owner, handle))
        return add_function(handle, map_get(&images, owner) ? image_of(owner) : library_of(owner, name), name,
                            false);
    if (CU(cuKernelGetName, &name, handle)) return NULL;
    CU(cuKernelGetLibrary, &owner, handle);
    return add_function(handle, image_of(owner), name, true);
}

static Kernel *describe_kernel(Handle handle, const Function *function, Module *module) {
    VECTOR(uint32_t) layout = {0};
    /* A layer runs PTX, which gives the layout. We ask only which of the image's it chose. */
    int status = under_layer ? NOT_SUPPORTED : 0, target = 0;
    if (under_layer && function->is_kernel)
        CU(cuKernelGetAttribute, &target, PTX_TARGET, handle, module->context->device);
    else if (under_layer) CU(cuFuncGetAttribute, &target, PTX_TARGET, handle);
    for (size_t offset, size; !status && layout.count < 2 * MOST_PARAMETERS;) {
        status = function->is_kernel ? CU(cuKernelGetParamInfo, handle, layout.count / 2, &offset, &size)
                                     : CU(cuFuncGetParamInfo, handle, layout.count / 2, &offset, &size);
        if (!status) PUSH(layout, offset), PUSH(layout, size);
    }
    /* The list ends with "invalid value". A driver older than 12.4 leaves it to the image. */
    Answer found = ask(ASK_KERNEL, WORDS(module->id, status == 1, layout.count / 2, target), layout.items,
                       4 * layout.count, function->name, strlen(function->name));
    free(layout.items);
    if (!found.block) return NULL;
    Kernel kernel = {found.words[0], module, found.words[1], found.size / 8, 0, (void *)found.bytes};
    for (uint32_t i = 0; i < kernel.parameter_count; i++)
        kernel.parameter_bytes =
            MAX(kernel.parameter_bytes, kernel.parameters[i].offset + kernel.parameters[i].size);
    return copy_of(&kernel, sizeof kernel);
}

Kernel *kernel_of(uint64_t call, Handle handle, Context *context) {
    Function *function = context ? function_of(handle) : NULL;
    if (!function) return NULL;
    EACH(known, function->kernels)
        if ((*known)->module->context == context) return *known;
    Module *module = module_of(call, function->image, context);
    Kernel *kernel = module ? describe_kernel(handle, function, module) : NULL;
    if (kernel) PUSH(function->kernels, kernel);
    return kernel;
}

void remove_image(uint64_t call, Image *image) {
    uint64_t step = 0;
    EACH(module, image->modules)
        for (size_t i = allocations.count; i--;)
            if (allocations.items[i]->module == *module)
                step = remove_allocation(call, step, allocations.items[i]);
    EACH(handle, image->functions) {
        const Function *function = map_get(&functions, *handle);
        if (function && function->image == image) remove_function(*handle);
    }
    EACH(handle, image->aliases)
        if (map_get(&images, *handle) == image) map_take(&images, *handle);
    if (image->owned) free((void *)image->data);
    free(image->origin), free(image->modules.items), free(image->functions.items), free(image->aliases.items);
    free(image);
}

/* A CUfunction's handle may be given out again; a CUkernel's stays good. */
void forget_modules(const Context *context) {
    Words gone = {0};
    for (size_t i = 0; i < functions.capacity; i++) {
        const Function *function = functions.pairs[i].value;
        if (function && !function->is_kernel)
            EACH(kernel, function->kernels)
                if ((*kernel)->module->context == context) PUSH(gone, functions.pairs[i].key);
    }
    EACH(handle, gone) remove_function(*handle);
    free(gone.items);
}
