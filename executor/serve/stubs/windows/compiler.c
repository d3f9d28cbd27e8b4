// NVRTC's cubins hold no PTX, so a program that asks for one gets the PTX, which the driver takes in its place.
#include "modules.h"

static void give_ptx_for_cubins(void *module, const char *path) {
    void *get = find_export(module, "nvrtcGetPTX"), *measure = find_export(module, "nvrtcGetPTXSize");
    if (get && measure && replace_export(module, "nvrtcGetCUBIN", get)) replace_export(module, "nvrtcGetCUBINSize", measure);
}

__attribute__((constructor)) static void watch_for_compilers(void) { watch_modules(give_ptx_for_cubins, NULL); }
