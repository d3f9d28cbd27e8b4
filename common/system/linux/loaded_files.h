/* The program and the libraries in this process. All of these take the loader's lock. */
#pragma once
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* What tells the file that holds this address from the others, or null. */
static inline const void *file_holding(const void *address) {
    Dl_info file;
    return dladdr(address, &file) ? file.dli_fbase : NULL;
}

/* Its name as it was loaded, or null. This and the other paths here are the caller's to free. */
static inline char *name_of_file_holding(const void *address) {
    Dl_info file;
    return dladdr(address, &file) && file.dli_fname ? strdup(file.dli_fname) : NULL;
}

static inline char *absolute_path(const char *path) { return realpath(path, NULL); }

typedef struct {
    uintptr_t address, offset;
    char *path;
} Located;

static inline int locate_if_inside(struct dl_phdr_info *file, size_t size, void *argument) {
    Located *code = argument;
    code->offset = code->address - file->dlpi_addr;
    for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || code->offset - part->p_vaddr >= part->p_memsz) continue;
        const char *name = *file->dlpi_name ? file->dlpi_name : "/proc/self/exe";
        if (*file->dlpi_name == '/' || !(code->path = absolute_path(name))) code->path = strdup(name);
        return 1;
    }
    return 0;
}

/* The path of the file that holds this code, or null, and the code's address as the file's symbols count. */
static inline char *locate_code(uintptr_t address, uint64_t *offset) {
    Located code = {address};
    dl_iterate_phdr(locate_if_inside, &code);
    *offset = code.offset;
    return code.path;
}

/* In any file. */
static inline void *find_symbol(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    if (!address) dlerror(); /* or the program would take the error for its own */
    return address;
}
