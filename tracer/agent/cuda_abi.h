/* The little of CUDA's binary interface that the agent takes apart or calls, so that building it needs no
 * headers. tests/tracer/recorder/abi.c checks it against them. Handles and device pointers are integers.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef uint64_t Handle;

enum { NOT_READY = 600, NOT_SUPPORTED = 801 };
enum { PORTABLE = 1, PER_THREAD_STREAM = 2, NON_BLOCKING = 1, NO_TIMING = 2, RELAXED = 2 };
enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
enum { IN_HOST = 1, IN_DEVICE, IN_ARRAY, IN_EITHER };
enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_CLUSTER = 4, EXTRA_BUFFER = 1, EXTRA_SIZE = 2 };
enum { PTX_TARGET = 5 };        /* an attribute of a function */
enum { REQUIRED_CLUSTER = 11 }; /* the first of a function's three attributes */
enum { RESOURCE_ARRAY, RESOURCE_MIPMAP, RESOURCE_LINEAR, RESOURCE_PITCHED };
enum { ARRAY_LAYERED = 1, ARRAY_CUBEMAP = 4 };
enum {
    NODE_KERNEL, NODE_COPY, NODE_FILL, NODE_HOST, NODE_GRAPH, NODE_EMPTY, NODE_WAIT, NODE_RECORD,
    NODE_SIGNAL_SEMAPHORE, NODE_WAIT_SEMAPHORE, NODE_ALLOCATE, NODE_FREE, NODE_VALUES, NODE_CONDITIONAL,
};

typedef struct {
    size_t x, y;
    uint32_t type;
    uint64_t host, device, array;
    size_t pitch;
} Place2D;

typedef struct {
    Place2D from, to;
    size_t width, height;
} Copy2D;

typedef struct {
    size_t x, y, z, level;
    uint32_t type;
    uint64_t host, device, array, context;
    size_t pitch, height;
} Place3D;

typedef struct {
    Place3D from, to;
    size_t width, height, depth;
} Copy3D;

typedef struct {
    uint32_t type; /* 1: a pointer, with its row length and layer height; 2: an array, with an offset */
    uint64_t base, place[3];
} BatchOperand;

typedef struct {
    BatchOperand from, to;
    size_t extent[3];
    uint32_t order, flags;
} BatchCopy;

typedef struct {
    uint32_t operation; /* 2 and 5 write 4 and 8 bytes */
    uint64_t address, value, rest[3];
} MemoryOperation;

typedef struct {
    size_t width, height, depth;
    uint32_t format, channels, flags;
} ArrayDescriptor;

typedef struct {
    uint32_t type;
    uint64_t base;
    uint32_t format, channels;
    size_t width, height, pitch; /* for linear memory, `width` counts bytes */
} ResourceDescriptor;

enum { TEXTURE_DESCRIPTOR_BYTES = 56 }; /* up to its reserved fields */

typedef struct {
    uint32_t id;
    _Alignas(8) uint32_t value[16];
} LaunchAttribute;

typedef struct {
    uint32_t grid[3], block[3], shared;
    Handle stream;
    LaunchAttribute *attributes;
    uint32_t attribute_count;
} LaunchConfig;

typedef struct {
    Handle function;
    uint32_t grid[3], block[3], shared;
    void **parameters, **extra;
    Handle kernel, context; /* not in the first version */
} KernelNode;

typedef struct {
    uint64_t address;
    size_t pitch;
    uint32_t value, element;
    size_t width, height;
} FillNode;

typedef struct {
    uint64_t function, data;
} HostNode;

typedef struct {
    uint8_t properties[104];
    uint64_t size, address;
} AllocateNode;

typedef struct {
    uint32_t type, reserved[3];
    union {
        KernelNode kernel;
        struct {
            uint64_t flags, context;
            Copy3D copy;
        };
        FillNode fill;
        HostNode host;
        Handle handle; /* a child graph or an event */
        struct {
            Handle condition;
            uint32_t kind, size;
            const Handle *bodies;
        } conditional;
    };
} AnyNode;

/* The driver functions that the agent calls. All take only integers and pointers. */
#define DRIVER_FUNCTIONS(X) \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxSynchronize) \
    X(cuDeviceGetAttribute) X(cuDeviceGetName) X(cuDeviceTotalMem_v2) X(cuDriverGetVersion) \
    X(cuDevicePrimaryCtxGetState) X(cuThreadExchangeStreamCaptureMode) \
    X(cuStreamCreate) X(cuStreamQuery) X(cuStreamSynchronize) X(cuStreamIsCapturing) X(cuStreamWaitEvent) \
    X(cuStreamGetCtx) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) \
    X(cuMemAlloc_v2) X(cuMemFree_v2) X(cuMemHostAlloc) X(cuMemHostRegister_v2) \
    X(cuMemGetAddressRange_v2) X(cuMemcpyHtoDAsync_v2) \
    X(cuMemcpyDtoHAsync_v2) X(cuMemcpy3DAsync_v2) X(cuMemsetD8Async) X(cuMemsetD16Async) X(cuMemsetD32Async) \
    X(cuMemsetD2D8Async) X(cuMemsetD2D16Async) X(cuMemsetD2D32Async) X(cuMipmappedArrayGetLevel) \
    X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleGetGlobal_v2) X(cuLibraryGetGlobal) \
    X(cuLibraryGetManaged) X(cuLibraryGetModule) X(cuLibraryGetKernel) \
    X(cuFuncGetName) X(cuFuncGetModule) X(cuFuncGetParamInfo) X(cuKernelGetName) X(cuKernelGetLibrary) \
    X(cuFuncGetAttribute) X(cuKernelGetFunction) X(cuKernelGetAttribute) X(cuMemcpy3D_v2) X(cuMemcpyAsync) \
    X(cuKernelGetParamInfo) X(cuLaunchKernel) X(cuLaunchKernelEx) X(cuLaunchHostFunc) \
    X(cuGraphGetNodes) X(cuGraphGetEdges) X(cuGraphGetEdges_v2) X(cuGraphNodeGetType) \
    X(cuGraphKernelNodeGetParams) X(cuGraphKernelNodeGetParams_v2) X(cuGraphKernelNodeGetAttribute) \
    X(cuGraphMemcpyNodeGetParams) X(cuGraphMemsetNodeGetParams) X(cuGraphHostNodeGetParams) \
    X(cuGraphChildGraphNodeGetGraph) X(cuGraphEventRecordNodeGetEvent) X(cuGraphEventWaitNodeGetEvent) \
    X(cuGraphMemAllocNodeGetParams) X(cuGraphMemFreeNodeGetParams) X(cuStreamGetCaptureInfo_v2) \
    X(cuGraphAddKernelNode) X(cuGraphAddHostNode) X(cuGraphAddDependencies) X(cuGraphDestroyNode)
