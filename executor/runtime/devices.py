"""Choosing and describing the device, and each thread's last error."""

from typing import Any

from zluda_trace.executor.driver.contexts import FLAG_BITS, MAP_HOST
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model import attributes
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, error_name, error_text, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import MAX_GRID

_PROPERTIES = {
    "deviceNumaId": "NUMA_ID",
    "deviceOverlap": "GPU_OVERLAP",
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "memPitch": "MAX_PITCH",
    "memoryBusWidth": "GLOBAL_MEMORY_BUS_WIDTH",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
    "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "totalConstMem": "TOTAL_CONSTANT_MEMORY",
}
"""The attribute behind each field of `cudaDeviceProp` whose name is not the attribute's own."""


@handles("cudaGetDeviceProperties")
def get_properties(thread: LiveThread, call: Call) -> None:
    thread.initialize()
    thread.check_device(call["device"])
    info, fields = thread.process.device.info, call.function.slot["prop"].type.fields
    values = attributes.attributes(info, thread.process.capability.report())
    known: dict[str, Any] = {field: values[name] for field, name in _PROPERTIES.items()} | {
        "name": attributes.device_name(info),
        "uuid": attributes.device_uuid(info).bytes,
        "totalGlobalMem": info.memory_bytes,
        "maxThreadsDim": attributes.MAX_BLOCK,
        "maxGridSize": MAX_GRID,
        "maxTexture3DAlt": [
            values[f"MAXIMUM_TEXTURE3D_{axis}_ALTERNATE"] for axis in ("WIDTH", "HEIGHT", "DEPTH")
        ],
    }
    for kind, sizes in attributes.EXTENTS.items():
        extent = list(sizes.values()) if len(sizes) > 1 else sizes["WIDTH"]
        known["max" + kind.replace("MIPMAPPED", "MIPMAP")] = extent
    by_letters = {name.replace("_", "").lower(): value for name, value in (values | known).items()}
    thread.answer(call, {field: by_letters[field.lower()] for field in fields if field.lower() in by_letters})


@handles("cuda{Set,Init}Device")
def set_device(thread: LiveThread, call: Call) -> None:
    thread.initialize()
    thread.check_device(call["device"])
    primary = thread.retain_primary()
    if call.function.base == "cudaSetDevice" and thread.contexts[-1:] != [thread.process.primary]:
        thread.driver("cuCtxSetCurrent", ctx=primary)


@handles("cudaGetDevice", "cudaChooseDevice")
def get_device(thread: LiveThread, call: Call) -> None:
    thread.initialize()
    thread.answer(call, 0)


@handles("cudaSetValidDevices")
def set_valid_devices(thread: LiveThread, call: Call) -> None:
    require(not any(call["device_arr"] or ()), Status.INVALID_DEVICE)


@handles("cudaSetDeviceFlags")
def set_flags(thread: LiveThread, call: Call) -> None:
    require(not call["flags"] & ~FLAG_BITS)
    thread.initialize()
    thread.driver("cuDevicePrimaryCtxSetFlags_v2", flags=call["flags"] & ~MAP_HOST)


@handles("cudaGetDeviceFlags")
def get_flags(thread: LiveThread, call: Call) -> None:
    thread.answer(call, (thread.contexts or [thread.process.primary])[-1].flags | MAP_HOST)


@handles("cudaDeviceReset", "cudaThreadExit")
def reset(thread: LiveThread, call: Call) -> None:
    if thread.process.primary.active:
        thread.driver("cuDevicePrimaryCtxReset_v2")


@handles("cudaDeviceEnablePeerAccess", "cudaDeviceDisablePeerAccess")
def peer_access(thread: LiveThread, call: Call) -> int:
    require(call["peerDevice"] == 0, Status.INVALID_DEVICE)
    return Status.PEER_ACCESS_UNSUPPORTED if "flags" in call else Status.PEER_ACCESS_NOT_ENABLED


@handles("cudaDeviceGetTexture1DLinearMaxWidth")
def linear_texture_width(thread: LiveThread, call: Call) -> None:
    require(call["device"] == 0, Status.INVALID_DEVICE)
    thread.answer(call, attributes.EXTENTS["TEXTURE1D_LINEAR"]["WIDTH"])


@handles("cudaRuntimeGetVersion")
def version(thread: LiveThread, call: Call) -> None:
    thread.answer(call, attributes.RUNTIME_VERSIONS[thread.cuda])


@handles("cudaGetLastError", "cudaPeekAtLastError")
def last_error(thread: LiveThread, call: Call) -> int:
    error = thread.last_error
    if call.function.name == "cudaGetLastError":
        thread.last_error = 0
    return error


@handles("cudaGetErrorName", "cudaGetErrorString")
def describe_error(thread: LiveThread, call: Call) -> None:
    describe = error_name if call.function.name == "cudaGetErrorName" else error_text
    call.set("return", describe("runtime", call["error"]) or "unrecognized error code")
