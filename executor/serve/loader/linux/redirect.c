// An audit library (see rtld-audit(7)). The dynamic loader shows it each library name before it looks for the file,
// whether the name comes from DT_NEEDED or from dlopen, and with or without a folder. For NVIDIA's libraries it
// answers with our stubs, so a copy that the program names by RPATH or by absolute path is never loaded.
//
// It lives in a namespace of its own, and uses no libc so that none is loaded there.
#include <link.h>
#include <stddef.h>

static const struct {
    const char *stem, *major, *path;
} STUBS[] = {
#include "stubs.inc"
};

static const char *after(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix) return NULL;
    return text;
}

static int is_hexadecimal(char c) { return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'); }

// libcudart.so, libcudart.so.12, libcudart.so.12.9.79, or a wheel's libcudart-1a2b3c4d.so.12.
static int names_library(const char *file, const char *stem, const char *major) {
    const char *rest = after(file, stem);
    if (rest && *rest == '-')
        for (rest++; is_hexadecimal(*rest);) rest++;
    if (!rest || !(rest = after(rest, ".so"))) return 0;
    if (!*rest || !*major) return 1;
    return *rest == '.' && (rest = after(rest + 1, major)) && (!*rest || *rest == '.');
}

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
    (void)cookie;
    const char *file = name;
    for (const char *c = name; *c; c++)
        if (*c == '/') file = c + 1;
    for (size_t i = 0; stage == LA_SER_ORIG && i < sizeof STUBS / sizeof *STUBS; i++)
        if (names_library(file, STUBS[i].stem, STUBS[i].major)) return (char *)STUBS[i].path;
    return (char *)name;
}
