"""Arrays, textures and surfaces: the runtime's descriptions of them, as the driver's and back."""

from collections.abc import Mapping
from typing import Any

from zluda_trace.executor.driver.arrays import RESOURCE_ARRAY, RESOURCE_LINEAR, RESOURCE_MIPMAP, array_of
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.arrays import FLOAT, FORMATS, Array
from zluda_trace.executor.registry import handles
from zluda_trace.executor.runtime.forwarding import call_like, forward, known_fields
from zluda_trace.executor.status import Status, require
from zluda_trace.tracer.api.call import Call

READ_AS_INTEGER = 1
_FLAGS = {
    "normalizedCoords": 0x02,
    "sRGB": 0x10,
    "disableTrilinearOptimization": 0x20,
    "seamlessCubemap": 0x40,
}
"""The `CU_TRSF_*` bit for each field of `cudaTextureDesc`."""
_SAME_FIELDS = (
    "addressMode",
    "filterMode",
    "borderColor",
    "maxAnisotropy",
    "mipmapFilterMode",
    "mipmapLevelBias",
    "minMipmapLevelClamp",
    "maxMipmapLevelClamp",
)
_SAME_MEMORY_FIELDS = ("devPtr", "sizeInBytes", "width", "height", "pitchInBytes")
NO_KIND = 3


def format_of(channels: Any) -> tuple[int, int]:
    """The `CUarray_format` and the number of channels of a `cudaChannelFormatDesc`."""
    *bits, kind = channels.values()
    if kind > NO_KIND:
        raise Unsupported("normalised, planar and block-compressed channel formats are not implemented")
    count = 4 - bits.count(0)
    formats = [
        format_ for format_, (its_kind, size) in FORMATS.items() if (its_kind, 8 * size) == (kind, bits[0])
    ]
    require(formats and count != 3 and bits[:count] == bits[:1] * count, Status.INVALID_CHANNEL_DESCRIPTOR)
    return formats[0], count


def _channels(format_: int, count: int) -> tuple[int, ...]:
    kind, size = FORMATS[format_]
    return (*[8 * size] * count, *[0] * (4 - count), kind)


@handles("cudaCreateChannelDesc")
def describe_channels(thread: LiveThread, call: Call) -> None:
    call.set("return", call.values())


@handles("cudaMallocArray", "cudaMalloc3DArray", "cudaMallocMipmappedArray")
def allocate(thread: LiveThread, call: Call) -> None:
    require(call.arguments.words[0])
    extent = call["extent"].values() if "extent" in call else (call["width"], call["height"], 0)
    description = (*extent, *format_of(thread.pointee(call, "desc")), call["flags"])
    if "numLevels" in call:
        values = {"pMipmappedArrayDesc": description, "numMipmapLevels": call["numLevels"]}
        made = call_like(thread, call, "cuMipmappedArrayCreate", **values)
    else:
        made = call_like(thread, call, "cuArray3DCreate", pAllocateArray=description)
    thread.answer(call, made.output("pHandle"))


@handles("cudaFreeArray", "cudaFreeMipmappedArray")
def free(thread: LiveThread, call: Call) -> None:
    thread.activate()
    if call.arguments.words[0]:
        forward(thread, call, "cuArrayDestroy" if "array" in call else "cuMipmappedArrayDestroy")


@handles("cudaArrayGetInfo", "cudaGetChannelDesc")
def describe_array(thread: LiveThread, call: Call) -> None:
    shape = thread.get(Array, call["array"]).shape
    call.set("desc", _channels(shape.format, shape.channels))
    if "extent" in call:
        call.set("extent", (shape.width, shape.height, shape.depth))
        call.set("flags", shape.flags)


def _resource(thread: LiveThread, resource: Any) -> tuple[dict[str, Any], int]:
    """The driver's description, and the format of the texels."""
    kind = resource.resType
    if kind in (RESOURCE_ARRAY, RESOURCE_MIPMAP):
        handle = resource.res.array.array
        format_ = array_of(thread, kind, handle).shape.format
        return {"resType": kind, "res": {"array": {"hArray": handle}}}, format_
    member = "linear" if kind == RESOURCE_LINEAR else "pitch2D"
    memory = resource.res[member]
    format_, count = format_of(memory.desc)
    fields = {name: memory[name] for name in _SAME_MEMORY_FIELDS if name in memory}
    return {"resType": kind, "res": {member: fields | {"format": format_, "numChannels": count}}}, format_


def sampling_flags(sampling: Mapping[str, Any], format_: int, linear: bool) -> int:
    """The `CU_TRSF_*` bits for the fields of a `cudaTextureDesc`."""
    kind, size = FORMATS[format_]
    flags = sum(bit for name, bit in _FLAGS.items() if sampling.get(name))
    if sampling["readMode"]:
        require(size < 4, Status.INVALID_NORM_SETTING)
        return flags
    require(kind == FLOAT or linear or not sampling["filterMode"], Status.INVALID_FILTER_SETTING)
    return flags | READ_AS_INTEGER


@handles("cudaCreateTextureObject")
def create_texture(thread: LiveThread, call: Call) -> None:
    require(call.word("pTexObject"))
    resource, format_ = _resource(thread, thread.pointee(call, "pResDesc"))
    sampling = thread.pointee(call, "pTexDesc")
    flags = sampling_flags(sampling, format_, resource["resType"] == RESOURCE_LINEAR)
    values = {
        "pResDesc": resource,
        "pTexDesc": {name: sampling[name] for name in _SAME_FIELDS} | {"flags": flags},
        "pResViewDesc": call.arguments.inputs.get("pResViewDesc"),
    }
    thread.answer(call, call_like(thread, call, "cuTexObjectCreate", **values).output("pTexObject"))


@handles("cudaCreateSurfaceObject")
def create_surface(thread: LiveThread, call: Call) -> None:
    require(call.word("pSurfObject"))
    resource, _ = _resource(thread, thread.pointee(call, "pResDesc"))
    thread.answer(
        call, call_like(thread, call, "cuSurfObjectCreate", pResDesc=resource).output("pSurfObject")
    )


@handles("cudaGetTextureObjectResourceDesc", "cudaGetSurfaceObjectResourceDesc")
def get_resource(thread: LiveThread, call: Call) -> None:
    name = call.function.params[1].name
    base = "cuTexObjectGetResourceDesc" if name == "texObject" else "cuSurfObjectGetResourceDesc"
    resource = call_like(thread, call, base, **{name: call[name]}).output("pResDesc")
    if resource.resType in (RESOURCE_ARRAY, RESOURCE_MIPMAP):
        member, fields = "array", {"array": resource.res.array.hArray}
    else:
        member = "linear" if resource.resType == RESOURCE_LINEAR else "pitch2D"
        memory = resource.res[member]
        fields = {name: memory[name] for name in _SAME_MEMORY_FIELDS if name in memory}
        fields["desc"] = _channels(memory.format, memory.numChannels)
    thread.answer(call, {"resType": resource.resType, "res": {member: fields}})


@handles("cudaGetTextureObjectTextureDesc")
def get_sampling(thread: LiveThread, call: Call) -> None:
    sampling = call_like(thread, call, "cuTexObjectGetTextureDesc", texObject=call["texObject"]).output(
        "pTexDesc"
    )
    fields = {name: sampling[name] for name in _SAME_FIELDS}
    fields |= {name: int(bool(sampling.flags & bit)) for name, bit in _FLAGS.items()}
    fields["readMode"] = int(not sampling.flags & READ_AS_INTEGER)
    thread.answer(call, known_fields(call, "pTexDesc", fields))
