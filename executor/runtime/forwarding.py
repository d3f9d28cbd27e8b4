"""The runtime functions that are a driver function under another name.

Their parameters agree one for one, and so do the layouts of what those point to. Where the driver has several
versions of a function, the newest one whose parameters fit is meant.
"""

import functools
from collections.abc import Sequence
from typing import Any

from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.attributes import DRIVER_VERSION
from zluda_trace.executor.registry import handles
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.model import Function, base_name
from zluda_trace.tracer.format.arguments import Arguments

_SAME_NAME = """
    CtxResetPersistingL2Cache DeviceGetDefaultMemPool DeviceGetGraphMemAttribute DeviceGetMemPool
    DeviceGraphMemTrim DeviceSetGraphMemAttribute DeviceSetMemPool EventDestroy EventElapsedTime EventQuery
    EventRecord EventRecordWithFlags EventSynchronize GraphAddChildGraphNode GraphAddDependencies
    GraphAddEmptyNode GraphAddEventRecordNode GraphAddEventWaitNode GraphAddHostNode GraphAddMemAllocNode
    GraphAddMemFreeNode GraphChildGraphNodeGetGraph GraphClone GraphCreate GraphDebugDotPrint GraphDestroy
    GraphDestroyNode GraphEventRecordNodeGetEvent GraphEventRecordNodeSetEvent GraphEventWaitNodeGetEvent
    GraphEventWaitNodeSetEvent GraphExecChildGraphNodeSetParams GraphExecDestroy
    GraphExecEventRecordNodeSetEvent GraphExecEventWaitNodeSetEvent GraphExecGetFlags
    GraphExecHostNodeSetParams GraphExecUpdate GraphGetEdges GraphGetNodes GraphGetRootNodes
    GraphHostNodeGetParams GraphHostNodeSetParams GraphInstantiateWithFlags GraphInstantiateWithParams
    GraphKernelNodeCopyAttributes GraphKernelNodeGetAttribute GraphKernelNodeSetAttribute GraphLaunch
    GraphMemAllocNodeGetParams GraphMemFreeNodeGetParams GraphMemsetNodeGetParams GraphMemsetNodeSetParams
    GraphNodeFindInClone GraphNodeGetDependencies GraphNodeGetDependentNodes GraphNodeGetEnabled
    GraphNodeGetType GraphNodeSetEnabled GraphReleaseUserObject GraphRemoveDependencies
    GraphRetainUserObject GraphUpload IpcCloseMemHandle IpcGetEventHandle IpcGetMemHandle
    IpcOpenEventHandle IpcOpenMemHandle LaunchHostFunc LibraryEnumerateKernels LibraryGetGlobal
    LibraryGetKernel LibraryGetKernelCount LibraryGetManaged LibraryLoadData LibraryLoadFromFile
    LibraryUnload MemAdvise MemGetDefaultMemPool MemGetInfo MemGetMemPool MemPoolCreate MemPoolDestroy
    MemPoolGetAccess MemPoolGetAttribute MemPoolSetAccess MemPoolSetAttribute MemPoolTrimTo MemPrefetchAsync
    MemRangeGetAttribute MemRangeGetAttributes MemSetMemPool MemcpyBatchAsync ProfilerStart ProfilerStop
    StreamAddCallback StreamAttachMemAsync StreamBeginCapture StreamBeginCaptureToGraph StreamCopyAttributes
    StreamCreateWithPriority StreamDestroy StreamEndCapture StreamGetAttribute StreamGetCaptureInfo
    StreamGetDevice StreamGetFlags StreamGetId StreamGetPriority StreamIsCapturing StreamQuery
    StreamSetAttribute StreamSynchronize StreamUpdateCaptureDependencies StreamWaitEvent
    ThreadExchangeStreamCaptureMode UserObjectCreate UserObjectRelease UserObjectRetain
"""
TARGETS = {f"cuda{name}": f"cu{name}" for name in _SAME_NAME.split()} | {
    "cudaDestroySurfaceObject": "cuSurfObjectDestroy",
    "cudaDestroyTextureObject": "cuTexObjectDestroy",
    "cudaDeviceGetCacheConfig": "cuCtxGetCacheConfig",
    "cudaDeviceGetLimit": "cuCtxGetLimit",
    "cudaDeviceGetSharedMemConfig": "cuCtxGetSharedMemConfig",
    "cudaDeviceGetStreamPriorityRange": "cuCtxGetStreamPriorityRange",
    "cudaDeviceSetCacheConfig": "cuCtxSetCacheConfig",
    "cudaDeviceSetLimit": "cuCtxSetLimit",
    "cudaDeviceSetSharedMemConfig": "cuCtxSetSharedMemConfig",
    "cudaDeviceSynchronize": "cuCtxSynchronize",
    "cudaEventCreateWithFlags": "cuEventCreate",
    "cudaFree": "cuMemFree",
    "cudaFreeAsync": "cuMemFreeAsync",
    "cudaFreeHost": "cuMemFreeHost",
    "cudaGetMipmappedArrayLevel": "cuMipmappedArrayGetLevel",
    "cudaHostAlloc": "cuMemHostAlloc",
    "cudaHostGetDevicePointer": "cuMemHostGetDevicePointer",
    "cudaHostGetFlags": "cuMemHostGetFlags",
    "cudaHostRegister": "cuMemHostRegister",
    "cudaHostUnregister": "cuMemHostUnregister",
    "cudaMallocAsync": "cuMemAllocAsync",
    "cudaMallocFromPoolAsync": "cuMemAllocFromPoolAsync",
    "cudaStreamCreateWithFlags": "cuStreamCreate",
    "cudaThreadSynchronize": "cuCtxSynchronize",
}
_WITH_NO_FLAGS = {
    "cudaEventCreate": "cuEventCreate",
    "cudaMallocHost": "cuMemHostAlloc",
    "cudaStreamCreate": "cuStreamCreate",
}
WITHOUT_CONTEXT = {
    "cudaDeviceCanAccessPeer": "cuDeviceCanAccessPeer",
    "cudaDeviceGetAttribute": "cuDeviceGetAttribute",
    "cudaDeviceGetByPCIBusId": "cuDeviceGetByPCIBusId",
    "cudaDeviceGetP2PAttribute": "cuDeviceGetP2PAttribute",
    "cudaDeviceGetPCIBusId": "cuDeviceGetPCIBusId",
    "cudaDriverGetVersion": "cuDriverGetVersion",
    "cudaGetDeviceCount": "cuDeviceGetCount",
}


@functools.cache
def _exports_by_base() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for export in library("driver").exports():
        found.setdefault(base_name(export), []).append(export)
    return found


@functools.cache
def driver_function(base: str, per_thread: bool = False, records: tuple[bool, ...] | None = None) -> Function:
    """The newest version. With `records`, the newest that has structures by value in just those places."""
    versions = map(library("driver").function, _exports_by_base()[base])
    fitting = (f for f in versions if records in (None, tuple(param.type.is_record for param in f.params)))
    return max(fitting, key=lambda f: (f.since <= DRIVER_VERSION, f.per_thread == per_thread, f.since))


@functools.cache
def counterpart(outer: Function, base: str, more: int = 0) -> Function:
    """The version that takes `outer`'s parameters, and `more` words after them."""
    records = [param.type.is_record for param in outer.params] + [False] * more
    return driver_function(base, outer.per_thread, tuple(records))


def driver_name(call: Call) -> str:
    """`cuX` for a call of `cudaX`."""
    return "cu" + call.function.base.removeprefix("cuda")


def known_fields(call: Call, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Those that the structure behind this parameter has in the caller's version of CUDA."""
    known = call.function.slot[name].type.fields
    return {field: value for field, value in fields.items() if field in known}


def call_like(thread: LiveThread, call: Call, base: str, /, **values: Any) -> Call:
    """Call the driver with the same meaning of stream 0 as `call` has."""
    thread.activate()
    return thread.call_driver(Call.build(driver_function(base, call.function.per_thread), **values))


@functools.cache
def _slot_pairs(outer: Function, inner: Function) -> list[tuple[str, str]]:
    pairs = [(ours.name, theirs.name) for ours, theirs in zip(outer.params, inner.params, strict=False)]
    pairs += [(f"*{ours}", f"*{theirs}") for ours, theirs in pairs]
    return [(ours, theirs) for ours, theirs in pairs if ours in outer.slot and theirs in inner.slot]


def forward(thread: LiveThread, call: Call, base: str, more: Sequence[int] = (), /, **changes: Any) -> None:
    """Pass the call's own arguments on, with `more` words after them and `changes` by the driver's names."""
    outer, given = call.function, call.arguments
    words = [*given.words, *more]
    function = counterpart(outer, base, len(more))
    pairs = _slot_pairs(outer, function)
    inner = Call(function, Arguments(words, {to: given.inputs[at] for at, to in pairs if at in given.inputs}))
    for name, value in changes.items():
        inner.replace(name, value)
    try:
        thread.call_driver(inner)
    finally:
        outputs = inner.arguments.outputs
        given.outputs.update({to: outputs[at] for to, at in pairs if at in outputs})


@handles(*TARGETS, *_WITH_NO_FLAGS)
def with_context(thread: LiveThread, call: Call) -> None:
    thread.activate()
    if (base := call.function.base) in TARGETS:
        forward(thread, call, TARGETS[base])
    else:
        forward(thread, call, _WITH_NO_FLAGS[base], [0])


@handles(*WITHOUT_CONTEXT)
def without_context(thread: LiveThread, call: Call) -> None:
    thread.initialize()
    forward(thread, call, WITHOUT_CONTEXT[call.function.base])
