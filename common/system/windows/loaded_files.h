/* As linux/loaded_files.h. Paths are in UTF-8. */
#pragma once
#include <stdint.h>

const void *file_holding(const void *address);
char *name_of_file_holding(const void *address);
char *absolute_path(const char *path);
void *find_symbol(const char *name);

static inline char *locate_code(uintptr_t address, uint64_t *offset) {
    *offset = address - (uintptr_t)file_holding((void *)address);
    return name_of_file_holding((void *)address);
}
