"""Launching kernels, and asking about them, by their host functions."""

import struct
from typing import SupportsBytes

from zluda_trace.executor.driver.functions import function_of, kernel_attributes
from zluda_trace.executor.driver.launches import Shape
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.registry import handles
from zluda_trace.executor.runtime.forwarding import (
    call_like,
    counterpart,
    driver_function,
    driver_name,
    forward,
    known_fields,
)
from zluda_trace.executor.runtime.references import refresh_references
from zluda_trace.executor.runtime.registration import kernel_handle
from zluda_trace.executor.status import Status, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.format.arguments import Arguments

_DIM3 = struct.Struct("<3I")
_ATTRIBUTE_FIELDS = (
    "maxThreadsPerBlock",
    "sharedSizeBytes",
    "constSizeBytes",
    "localSizeBytes",
    "numRegs",
    "ptxVersion",
    "binaryVersion",
    "cacheModeCA",
    "maxDynamicSharedSizeBytes",
    "preferredShmemCarveout",
    "clusterDimMustBeSet",
    "requiredClusterWidth",
    "requiredClusterHeight",
    "requiredClusterDepth",
    "nonPortableClusterSizeAllowed",
    "clusterSchedulingPolicyPreference",
)
"""The field of `cudaFuncAttributes` for each `CUfunction_attribute`."""


def _check(thread: LiveThread, shape: Shape) -> None:
    """CUDA 13 leaves an impossible shape to the driver, and so has the driver's error for it."""
    require(thread.cuda >= 13 or shape.is_possible(), Status.INVALID_CONFIGURATION)
    require(shape.shared_bytes < 1 << 31)


def shape_fields(thread: LiveThread, shape: Shape) -> dict[str, int]:
    """As the driver's structures name them."""
    _check(thread, shape)
    names = [f"{part}Dim{axis}" for part in ("grid", "block") for axis in "XYZ"]
    return dict(zip(names, shape.grid + shape.block, strict=True)) | {"sharedMemBytes": shape.shared_bytes}


def dim3(value: SupportsBytes | bytes) -> tuple[int, int, int]:
    x, y, z = _DIM3.unpack(bytes(value))
    return x, y, z


@handles("cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def launch(thread: LiveThread, call: Call) -> None:
    host, _, _, pointers, shared, stream = call.arguments.words
    kernel, given = kernel_handle(thread, host, Status.INVALID_HANDLE), call.arguments.inputs
    grid, block = dim3(given["gridDim"]), dim3(given["blockDim"])
    _check(thread, Shape(grid, block, shared))
    refresh_references(thread)
    words = [kernel, *grid, *block, shared, stream, pointers, 0]
    cooperative = call.function.base == "cudaLaunchCooperativeKernel"
    function = driver_function(
        "cuLaunchCooperativeKernel" if cooperative else "cuLaunchKernel", call.function.per_thread
    )
    thread.call_driver(Call(function, Arguments(words[: len(function.params)])))


def _configuration(thread: LiveThread, call: Call, name: str) -> dict[str, object]:
    """The driver's `config` and its attributes, from the runtime's parameter of this name."""
    config = thread.pointee(call, name)
    fields = shape_fields(thread, Shape(dim3(config.gridDim), dim3(config.blockDim), config.dynamicSmemBytes))
    fields |= {"hStream": config.stream, "attrs": config.attrs, "numAttrs": config.numAttrs}
    return {"config": fields, "config.attrs": call.arguments.inputs.get(f"{name}.attrs")}


@handles("cudaOccupancyMaxPotentialClusterSize", "cudaOccupancyMaxActiveClusters")
def cluster_occupancy(thread: LiveThread, call: Call) -> None:
    function, name = _function(thread, call.word("func")), driver_name(call)
    asked = thread.driver(name, func=function, **_configuration(thread, call, "launchConfig"))
    thread.answer(call, asked.output(asked.function.params[0].name))


@handles("cudaLaunchKernelExC")
def launch_with_attributes(thread: LiveThread, call: Call) -> None:
    kernel = kernel_handle(thread, call.word("func"), Status.INVALID_HANDLE)
    values = _configuration(thread, call, "config")
    refresh_references(thread)
    call_like(thread, call, "cuLaunchKernelEx", f=kernel, kernelParams=call.word("args"), **values)


@handles("__cudaGetKernel")
def name_kernel(thread: LiveThread, call: Call) -> None:
    """Generated code only hands this back to us, and ignores an error, so the launch is left to look it
    up."""
    thread.answer(call, call.word("func"))


@handles("cudaGetKernel")
def get_kernel(thread: LiveThread, call: Call) -> None:
    thread.answer(call, kernel_handle(thread, call.word("entryFuncAddr")))


def _function(thread: LiveThread, host: int) -> int:
    """The `CUfunction`."""
    return function_of(thread, kernel_handle(thread, host, Status.INVALID_HANDLE)).handle


@handles("cudaGetFuncBySymbol")
def get_function(thread: LiveThread, call: Call) -> None:
    kernel = kernel_handle(thread, call.word("symbolPtr"))
    thread.answer(call, thread.driver("cuKernelGetFunction", kernel=kernel).output("pFunc"))


@handles("cudaFuncGetAttributes")
def get_attributes(thread: LiveThread, call: Call) -> None:
    values = kernel_attributes(function_of(thread, _function(thread, call.word("func"))).kernel)
    fields = {field: values[number] for number, field in enumerate(_ATTRIBUTE_FIELDS)}
    thread.answer(call, known_fields(call, "attr", fields))


@handles("cudaFunc{GetName,GetParamInfo,SetAttribute,SetCacheConfig,SetSharedMemConfig}")
@handles("cudaOccupancy{AvailableDynamicSMemPerBlock,MaxActiveBlocksPerMultiprocessor{,WithFlags}}")
def by_function(thread: LiveThread, call: Call) -> None:
    """The driver's function of the same name, with a `CUfunction` in place of the host function."""
    name = driver_name(call)
    param = counterpart(call.function, name).params[call.function.param["func"].index]
    forward(thread, call, name, **{param.name: _function(thread, call.word("func"))})


@handles("cudaKernelSetAttributeForDevice")
def set_kernel_attribute(thread: LiveThread, call: Call) -> None:
    kernel, attribute, value, device = call.values()
    call_like(thread, call, "cuKernelSetAttribute", attrib=attribute, val=value, kernel=kernel, dev=device)
