/* Images, and the modules and kernels that come of them.
 *
 * A program loads far more code than it runs, so an image is only held on to when it is loaded. It goes to
 * the recorder when a kernel of it is first launched or a variable of it is first asked for, once for each
 * context.
 */
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

#define FATBIN_MAGIC 0xBA55ED50u
#define WRAPPER_MAGIC 0x466243B1u
enum { MOST_IMAGE_BYTES = 1 << 30, MOST_PARAMETERS = 32768, LARGEST_TABLE = 1 << 16 };

typedef struct {
    Handle handle;
    bool is_library, owned;
    uint64_t call;
    const void *data, *wrapper;
    size_t size;
    char *origin;
    VECTOR(Module *) modules;
    Words functions, aliases; /* the handles that lead here */
} Image;

typedef struct {
    Image *image;
    char *name;
    bool is_kernel; /* a CUkernel, which is good in any context */
    VECTOR(Kernel *) kernels;
} Function;

static Map images, functions;
static Image unseen; /* stands for whatever was loaded in a way that we cannot see */

static bool starts_with(const void *data, uint32_t magic) { return !strncmp(data, (const char *)&magic, 4); }

const void *unwrapped(const void *image) {
    return starts_with(image, WRAPPER_MAGIC) ? ((const void *const *)image)[1] : image;
}

size_t image_size(const void *image) {
    const uint8_t *bytes = image;
    if (starts_with(image, FATBIN_MAGIC))
        return *(const uint16_t *)(bytes + 6) + *(const uint64_t *)(bytes + 8);
    if (strncmp(image, ELFMAG, SELFMAG)) return strlen(image);
    const Elf64_Ehdr *header = image;
    const Elf64_Shdr *sections = (const void *)(bytes + header->e_shoff);
    size_t count = header->e_shnum || !header->e_shoff ? header->e_shnum : sections->sh_size;
    size_t size = MAX(header->e_shoff + count * sizeof *sections,
                      header->e_phoff + header->e_phnum * header->e_phentsize);
    /* What a section of one of NVIDIA's own types takes in the file cannot be told, but it precedes the
     * tables. */
    for (size_t i = 0; i < count; i++)
        if (sections[i].sh_type != SHT_NOBITS && sections[i].sh_type < SHT_LOPROC)
            size = MAX(size, sections[i].sh_offset + sections[i].sh_size);
    return size;
}

static void add_image(const Call *call, Image image) {
    image.handle = pointee(call, 0), image.is_library = call->variant, image.call = call->id;
    lock();
    map_set(&images, image.handle, copy_of(&image, sizeof image));
    unlock();
}

/* The variant is true for a library. */
static void load_data(Call *call) {
    if (proceed(call)) return;
    Image image = {.data = unwrapped(pointer(call, 1))};
    image.size = image_size(image.data);
    Dl_info file;
    bool in_file = dladdr(image.data, &file) && file.dli_fname;
    if (in_file) image.origin = copy_of(file.dli_fname, strlen(file.dli_fname));
    if (image.data != pointer(call, 1) && dladdr(pointer(call, 1), &file)) image.wrapper = pointer(call, 1);
    /* A fatbin that was linked into a file stays as long as its kernels can be launched. */
    if ((image.owned = !(in_file && image.wrapper))) image.data = copy_of(image.data, image.size);
    add_image(call, image);
}

static void load_file(Call *call) {
    if (proceed(call)) return;
    Image image = {.owned = true, .origin = realpath(pointer(call, 1), NULL)};
    int file = open(pointer(call, 1), O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (file >= 0 && !fstat(file, &status) && status.st_size < MOST_IMAGE_BYTES) {
        char *data = zeroed(status.st_size);
        for (ssize_t got;
             (got = TEMP_FAILURE_RETRY(read(file, data + image.size, status.st_size - image.size))) > 0;)
            image.size += got;
        image.data = data;
    }
    if (file >= 0) close(file);
    add_image(call, image);
}

static void add_variable(const Call *call, const Image *image, Module *module, const char *tagged,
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

    if (*tagged != 'T' || variable.size > LARGEST_TABLE || !equip(module->context)) return;
    size_t length = strlen(name);
    char *message = memcpy(zeroed(length + variable.size), name, length);
    if (!CU(cuMemcpyDtoHAsync_v2, message + length, variable.address, variable.size,
            module->context->stream) &&
        !CU(cuStreamSynchronize, module->context->stream))
        emit(EVENT_VARIABLE, WORDS(module->id, length), message, length + variable.size);
    free(message);
}

static Module *module_of(const Call *call, Image *image, Context *context) {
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
    int mode = RELAXED;
    if (found.size) CU(cuThreadExchangeStreamCaptureMode, &mode);
    for (const char *name = found.bytes; name < found.bytes + found.size; name += strlen(name) + 1)
        add_variable(call, image, module, name, &step);
    if (found.size) CU(cuThreadExchangeStreamCaptureMode, &mode);
    free(found.block);
    return module;
}

/* Kernels and modules are never freed: a graph may still point to one. */
static void remove_function(Handle handle) {
    Function *function = map_take(&functions, handle);
    if (function) free(function->name), free(function->kernels.items), free(function);
}

static Function *add_function(Handle handle, Image *image, const char *name, bool is_kernel) {
    Function *function = map_get(&functions, handle);
    if (function && function->image == image && !strcmp(function->name, name)) return function;
    function = copy_of(&(Function){image, copy_of(name, strlen(name)), is_kernel}, sizeof *function);
    remove_function(handle);
    map_set(&functions, handle, function);
    PUSH(image->functions, handle);
    return function;
}

static Image *image_of(Handle handle) {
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
static Function *function_of(Handle handle) {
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
    int status = 0;
    for (size_t offset, size; !status && layout.count < 2 * MOST_PARAMETERS;) {
        status = function->is_kernel ? CU(cuKernelGetParamInfo, handle, layout.count / 2, &offset, &size)
                                     : CU(cuFuncGetParamInfo, handle, layout.count / 2, &offset, &size);
        if (!status) PUSH(layout, offset), PUSH(layout, size);
    }
    /* The list ends with "invalid value". A driver older than 12.4 leaves it to the image. */
    Answer found = ask(ASK_KERNEL, WORDS(module->id, status == 1, layout.count / 2), layout.items,
                       4 * layout.count, function->name, strlen(function->name));
    free(layout.items);
    if (!found.block) return NULL;
    Kernel kernel = {found.words[0], module, found.words[1], found.size / 8, 0, (void *)found.bytes};
    for (uint32_t i = 0; i < kernel.parameter_count; i++)
        kernel.parameter_bytes =
            MAX(kernel.parameter_bytes, kernel.parameters[i].offset + kernel.parameters[i].size);
    return copy_of(&kernel, sizeof kernel);
}

Kernel *kernel_of(const Call *call, Handle handle, Context *context) {
    Function *function = context ? function_of(handle) : NULL;
    if (!function) return NULL;
    EACH(known, function->kernels)
        if ((*known)->module->context == context) return *known;
    Module *module = module_of(call, function->image, context);
    Kernel *kernel = module ? describe_kernel(handle, function, module) : NULL;
    if (kernel) PUSH(function->kernels, kernel);
    return kernel;
}

bool is_library_kernel(Handle handle) {
    const Function *function = function_of(handle);
    return function && function->is_kernel;
}

/* The variant is true for a CUkernel. */
static void get_function(Call *call) {
    if (proceed(call)) return;
    lock();
    if (map_get(&images, arg(call, 1)))
        add_function(pointee(call, 0), image_of(arg(call, 1)), pointer(call, 2), call->variant);
    unlock();
}

static void get_kernel_function(Call *call) {
    if (proceed(call)) return;
    lock();
    const Function *kernel = function_of(arg(call, 1));
    if (kernel && pointee(call, 0) != arg(call, 1))
        add_function(pointee(call, 0), kernel->image, kernel->name, false);
    unlock();
}

static void get_module(Call *call) {
    if (proceed(call)) return;
    lock();
    Image *image = map_get(&images, arg(call, 1));
    if (image && map_get(&images, pointee(call, 0)) != image) {
        map_set(&images, pointee(call, 0), image);
        PUSH(image->aliases, pointee(call, 0));
    }
    unlock();
}

/* The variant is true for a managed variable. */
static void get_variable(Call *call) {
    if (proceed(call)) return;
    lock();
    Context *context = current_context();
    Module *module = context ? module_of(call, image_of(arg(call, 2)), context) : NULL;
    if (module && arg(call, 0) && arg(call, 1) &&
        !allocation_at(pointee(call, 0))) /* its image did not list it */
        add_allocation(call, 0,
                       (Allocation){.address = pointee(call, 0),
                                    .size = pointee(call, 1),
                                    .kind = MEMORY_GLOBAL,
                                    .context = context,
                                    .module = module,
                                    .shared = call->variant},
                       pointer(call, 3));
    unlock();
}

static void remove_image(const Call *call, Image *image) {
    uint64_t step = 0;
    EACH(module, image->modules)
        for (size_t i = allocations.count; i--;)
            if (allocations.items[i]->module == *module)
                remove_allocation(step = step ? step : plain_step(call, STEP_FREE), allocations.items[i]);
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

static void unload(Call *call) {
    settle(true);
    lock();
    Image *image = map_get(&images, arg(call, 0));
    if (image && image->handle == arg(call, 0)) remove_image(call, map_take(&images, image->handle));
    unlock();
    proceed(call);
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

const Handler module_handlers[] = {
    {"cuModuleLoadData*", load_data, false},
    {"cuModuleLoadFatBinary", load_data, false},
    {"cuLibraryLoadData", load_data, true},
    {"cuModuleLoad", load_file, false},
    {"cuLibraryLoadFromFile", load_file, true},
    {"cuModuleGetFunction", get_function, false},
    {"cuLibraryGetKernel", get_function, true},
    {"cuKernelGetFunction", get_kernel_function},
    {"cuLibraryGetModule", get_module},
    {"cuModuleGetGlobal_v2", get_variable, false},
    {"cuLibraryGetGlobal", get_variable, false},
    {"cuLibraryGetManaged", get_variable, true},
    {"cuModuleUnload", unload},
    {"cuLibraryUnload", unload},
    {0},
};
