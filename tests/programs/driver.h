// Driver functions by way of the runtime, so that no libcuda is needed to link.
#pragma once
#include <cuda.h>

#include "common.h"

static void *entry_point(const char *name) {
    void *function;
    CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
    return function;
}

#define DRIVER(name, ...) CHECK(((decltype(&name))entry_point(#name))(__VA_ARGS__))
