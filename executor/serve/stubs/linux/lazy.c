// Finds the stub that lazy_entry.S goes on to.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((visibility("hidden"))) void *find_stub(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW), *stub = library ? dlsym(library, name) : NULL;
    if (stub) return stub;
    fprintf(stderr, "zluda-trace: %s cannot be served: %s\n", name, dlerror());
    abort();
}
