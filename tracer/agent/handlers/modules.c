/* The calls that load and unload code, and that look up its kernels and variables. */
#include "internal.h"
#include "loaded_files.h"

static void add_image(const Call *call, Image image) {
    image.handle = pointee(call, 0), image.is_library = call->variant, image.call = call->id;
    lock();
    forget_loaded(image.handle);
    map_set(&images, image.handle, copy_of(&image, sizeof image));
    unlock();
}

Image image_at(const void *given) {
    Image image = {.data = unwrapped(given)};
    image.size = image_size(image.data);
    bool in_file = (image.origin = name_of_file_holding(image.data));
    if (image.data != given && file_holding(given)) image.wrapper = given;
    /* A fatbin that was linked into a file stays as long as its kernels can be launched. */
    if ((image.owned = !(in_file && image.wrapper))) image.data = copy_of(image.data, image.size);
    return image;
}

/* The variant is true for a library. */
static void load_data(Call *call) {
    if (!proceed(call)) add_image(call, image_at(pointer(call, 1)));
}

static void load_file(Call *call) {
    if (proceed(call)) return;
    Image image = {.owned = true, .origin = absolute_path(pointer(call, 1))};
    image.data = read_image(pointer(call, 1), &image.size);
    add_image(call, image);
}

/* The variant is true for a CUkernel. */
static void get_function(Call *call) {
    if (proceed(call)) return;
    identify_module(call, arg(call, 1), pointer(call, 2));
    lock();
    if (map_get(&images, arg(call, 1)))
        add_function(pointee(call, 0), image_of(arg(call, 1)), pointer(call, 2), call->variant);
    unlock();
}

static void get_kernel_function(Call *call) {
    const Function *kernel = function_of(arg(call, 1));
    if (kernel && pointee(call, 0) != arg(call, 1))
        add_function(pointee(call, 0), kernel->image, kernel->name, false);
}

static void get_module(Call *call) {
    Image *image = map_get(&images, arg(call, 1));
    if (image && map_get(&images, pointee(call, 0)) != image) {
        map_set(&images, pointee(call, 0), image);
        PUSH(image->aliases, pointee(call, 0));
    }
}

static void note_variable(Call *call) {
    Context *context = current_context();
    Module *module = context ? module_of(call->id, image_of(arg(call, 2)), context) : NULL;
    if (module && arg(call, 0) && arg(call, 1) &&
        !allocation_at(pointee(call, 0))) /* its image did not list it */
        add_allocation(call->id, 0,
                       (Allocation){.address = pointee(call, 0),
                                    .size = pointee(call, 1),
                                    .kind = MEMORY_GLOBAL,
                                    .context = context,
                                    .module = module,
                                    .shared = call->variant},
                       pointer(call, 3));
}

/* The variant is true for a managed variable. Those of an ambiguous module are added at its first launch. */
static void get_variable(Call *call) {
    if (proceed(call)) return;
    identify_module(call, arg(call, 2), pointer(call, 3));
    lock();
    if (!is_ambiguous(arg(call, 2))) note_variable(call);
    unlock();
}

static void unload(Call *call) {
    forget_loaded(arg(call, 0));
    Image *image = map_get(&images, arg(call, 0));
    if (image && image->handle == arg(call, 0)) remove_image(call->id, map_take(&images, image->handle));
}

const Handler module_handlers[] = {
    {"cuModuleLoadData*", load_data, false},
    {"cuModuleLoadFatBinary", load_data, false},
    {"cuLibraryLoadData", load_data, true},
    {"cuModuleLoad", load_file, false},
    {"cuLibraryLoadFromFile", load_file, true},
    {"cuModuleGetFunction", get_function, false},
    {"cuLibraryGetKernel", get_function, true},
    {"cuKernelGetFunction", get_kernel_function, .when = AFTER},
    {"cuLibraryGetModule", get_module, .when = AFTER},
    {"cuModuleGetGlobal_v2", get_variable, false},
    {"cuLibraryGetGlobal", get_variable, false},
    {"cuLibraryGetManaged", get_variable, true},
    {"cuModuleUnload", unload, .when = BEFORE_WHEN_IDLE},
    {"cuLibraryUnload", unload, .when = BEFORE_WHEN_IDLE},
    {0},
};
