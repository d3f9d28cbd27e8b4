/* The code of CUDA 11's runtime, which loads its modules through a private interface of the driver.
 *
 * Both ends of that are public: the program registers each fatbin with the names of its kernels and
 * variables, and the runtime asks the driver for those names in the module that it got. So a module is the
 * one fatbin of that runtime that has every name asked of it. Two source files may use the same names, as for
 * a template or a static kernel. Then a launch settles it, since its host function belongs to one fatbin.
 *
 * A static runtime that is stripped cannot be hooked. Its fatbins and their names are read from its file, which
 * does not give their host functions.
 */
#include "convention.h"
#include "internal.h"
#include "loaded_files.h"

typedef struct {
    const void *host;
    const char *name;
} Symbol;

typedef struct {
    const void *runtime; /* the file that it is in */
    Image code;
    VECTOR(Symbol) symbols;
} Fatbin;

typedef struct {
    Handle module;
    const Context *context;
    Words candidates; /* the handles of the fatbins that it may be */
} Loaded;

typedef struct {
    char *path;
    void *names; /* the block that its fatbins' symbols point into */
} Stripped;

static Map fatbins, loaded; /* by the runtime's handle or the wrapper's address, and by the driver's handle */
static Map stripped;        /* by where the file is loaded */
static bool in_use;
static __thread const void *launching;

static bool has_symbol(const Fatbin *fatbin, const char *name, const void *host) {
    EACH(symbol, fatbin->symbols)
        if ((!host || symbol->host == host) && !strcmp(symbol->name, name)) return true;
    return false;
}

/* Keeps the candidates that have the symbol. The last one left gives the image its code. */
static void narrow(Loaded *module, const char *name, const void *host) {
    size_t kept = 0;
    EACH(handle, module->candidates) {
        const Fatbin *fatbin = map_get(&fatbins, *handle);
        if (fatbin && has_symbol(fatbin, name, host)) module->candidates.items[kept++] = *handle;
    }
    if ((module->candidates.count = kept) != 1) return;
    const Image *code = &((Fatbin *)map_get(&fatbins, *module->candidates.items))->code;
    Image *image = image_of(module->module);
    image->size = code->size, image->wrapper = code->wrapper;
    image->data = (image->owned = code->owned) ? copy_of(code->data, code->size) : code->data;
    image->origin = code->origin ? copy_of(code->origin, strlen(code->origin)) : NULL;
}

static Words fatbins_of(const void *runtime) {
    Words handles = {0};
    for (size_t i = 0; i < fatbins.capacity; i++) {
        const Fatbin *fatbin = fatbins.pairs[i].value;
        if (fatbin && fatbin->runtime == runtime) PUSH(handles, fatbins.pairs[i].key);
    }
    return handles;
}

static void free_fatbin(Fatbin *fatbin) {
    if (!fatbin) return;
    if (fatbin->code.owned) free((void *)fatbin->code.data);
    free(fatbin->code.origin), free(fatbin->symbols.items), free(fatbin);
}

/* Whether its fatbins are known. Those of a stripped file that was once at that address are forgotten. */
static bool is_known(const void *runtime, const char *path) {
    Words handles = fatbins_of(runtime);
    Stripped *file = map_get(&stripped, (uintptr_t)runtime);
    bool known = file ? !strcmp(file->path, path) : handles.count > 0;
    if (file && !known) {
        EACH(handle, handles) free_fatbin(map_take(&fatbins, *handle));
        free(file->path), free(file->names), free(map_take(&stripped, (uintptr_t)runtime));
    }
    free(handles.items);
    return known;
}

/* Registers the fatbins that were linked into the file. Our lock must not be held. */
static void read_fatbins(const void *runtime, uintptr_t bias, char *path) {
    Answer found = ask(ASK_FATBINS, NULL, 0, path, strlen(path), NULL, 0);
    VECTOR(Fatbin) listed = {0};
    for (const char *at = found.bytes; at < found.bytes + found.size; at++) {
        Fatbin fatbin = {runtime};
        uint64_t offset;
        memcpy(&offset, at, sizeof offset);
        for (at += sizeof offset; *at; at += strlen(at) + 1) PUSH(fatbin.symbols, (Symbol){NULL, at});
        const char *wrapper = (const char *)bias + found.words[0], *end = wrapper + found.words[1];
        while (wrapper < end && unwrapped(wrapper) != (const char *)bias + offset) wrapper += sizeof(void *);
        if (wrapper < end) fatbin.code = image_at(wrapper), PUSH(listed, fatbin);
        else free(fatbin.symbols.items);
    }
    lock();
    EACH(fatbin, listed) map_set(&fatbins, (uintptr_t)fatbin->code.wrapper, copy_of(fatbin, sizeof *fatbin));
    map_set(&stripped, (uintptr_t)runtime, copy_of(&(Stripped){path, found.block}, sizeof(Stripped)));
    unlock();
    free(listed.items);
}

/* The file that made the call, whose fatbins are known from here on. Our lock must not be held. */
static const void *calling_runtime(const Call *call) {
    uint64_t address = above_return_address(call->registers->frame.stack)[-1], offset;
    const void *runtime = file_holding((void *)address);
    char *path = runtime ? locate_code(address, &offset) : NULL;
    lock();
    bool known = !path || is_known(runtime, path);
    unlock();
    if (known) free(path);
    else read_fatbins(runtime, address - offset, path);
    return runtime;
}

static Loaded *add_loaded(const Call *call, Handle handle, const void *runtime) {
    Loaded module = {handle, current_context(), fatbins_of(runtime)};
    if (!module.candidates.count) return NULL;
    map_set(&images, handle, copy_of(&(Image){handle, .call = call->id}, sizeof(Image)));
    map_set(&loaded, handle, copy_of(&module, sizeof module));
    return map_get(&loaded, handle);
}

void identify_module(const Call *call, Handle handle, const char *name) {
    lock();
    bool is_new = !map_get(&images, handle);
    unlock();
    const void *caller = is_new ? calling_runtime(call) : NULL;
    lock();
    Loaded *module = map_get(&images, handle) ? map_get(&loaded, handle) : add_loaded(call, handle, caller);
    if (module && !image_of(handle)->data) narrow(module, name, NULL);
    unlock();
}

bool is_ambiguous(Handle handle) {
    const Loaded *module = map_get(&loaded, handle);
    return module && module->candidates.count > 1;
}

void identify_launched(Handle handle) {
    if (!launching) return;
    lock();
    const Function *function = function_of(handle);
    if (function && is_ambiguous(function->image->handle))
        narrow(map_get(&loaded, function->image->handle), function->name, launching);
    unlock();
}

void forget_loaded(Handle handle) {
    Loaded *module = map_take(&loaded, handle);
    if (module) free(module->candidates.items), free(module);
}

/* The driver may give a module's handle out again. */
void forget_loaded_in(const Call *call, const Context *context) {
    Words gone = {0};
    for (size_t i = 0; i < loaded.capacity; i++) {
        const Loaded *module = loaded.pairs[i].value;
        if (module && module->context == context) PUSH(gone, module->module);
    }
    EACH(handle, gone) {
        forget_loaded(*handle);
        if (map_get(&images, *handle)) remove_image(call->id, map_take(&images, *handle));
    }
    free(gone.items);
}

/* The driver calls that the runtime makes are the program's, and go to their own handlers. */
static void proceed_in_runtime(Call *call) {
    thread.in_handler = false;
    proceed(call);
    thread.in_handler = true;
}

/* CUDA 12 dropped texture references, and loads through cuLibraryLoadData. */
static void register_fatbin(Call *call) {
    proceed_in_runtime(call);
    if (!call->registers->result[0] || !find_original(call->hook, "cudaBindTexture")) return;
    Fatbin fatbin = {file_holding(call->hook->target), image_at(pointer(call, 0))};
    lock();
    map_set(&fatbins, call->registers->result[0], copy_of(&fatbin, sizeof fatbin));
    __atomic_store_n(&in_use, true, __ATOMIC_RELAXED);
    unlock();
}

static void register_symbol(Call *call) {
    lock();
    Fatbin *fatbin = map_get(&fatbins, arg(call, 0));
    if (fatbin) PUSH(fatbin->symbols, (Symbol){pointer(call, 1), pointer(call, 3)});
    unlock();
    proceed_in_runtime(call);
}

static void unregister_fatbin(Call *call) {
    lock();
    Fatbin *fatbin = map_take(&fatbins, arg(call, 0));
    unlock();
    proceed_in_runtime(call);
    free_fatbin(fatbin);
}

/* The variant is the host function's place among the arguments. */
static void launch(Call *call) {
    if (__atomic_load_n(&in_use, __ATOMIC_RELAXED)) launching = pointer(call, call->variant);
    proceed_in_runtime(call);
    launching = NULL;
}

const Handler registration_handlers[] = {
    {"__cudaRegisterFatBinary", register_fatbin},
    {"__cudaRegisterFunction", register_symbol},
    {"__cudaRegisterVar", register_symbol},
    {"__cudaRegisterManagedVar", register_symbol},
    {"__cudaUnregisterFatBinary", unregister_fatbin},
    {"cudaLaunchKernel", launch, 0},
    {"cudaLaunchCooperativeKernel", launch, 0},
    {"cudaLaunchKernelExC", launch, 1},
    {0},
};
