// With LIBRARY, a library that has NVRTC's getters; without, a program that links it and asks for a cubin.
#include <stdio.h>
#include <string.h>

#ifdef LIBRARY
#define GETTERS(kind)                                                                      \
    int nvrtcGet##kind##Size(void *program, size_t *size) { return *size = sizeof #kind, 0; } \
    int nvrtcGet##kind(void *program, char *code) { return !strcpy(code, #kind); }
GETTERS(PTX)
GETTERS(CUBIN)
#else
int nvrtcGetCUBINSize(void *program, size_t *size), nvrtcGetCUBIN(void *program, char *code), cuInit(unsigned);

int main(void) {
    size_t size;
    char code[8];
    nvrtcGetCUBINSize(NULL, &size);
    nvrtcGetCUBIN(NULL, code);
    printf("%zu %s %d\n", size, code, cuInit(0));
}
#endif
