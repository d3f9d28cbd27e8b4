"""Arrays and mipmaps, and the texture and surface objects that reach them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model import arrays, attributes
from zluda_trace.executor.model.arrays import FORMATS, Array, Mipmap
from zluda_trace.executor.model.context import Context
from zluda_trace.executor.model.references import TextureHandles
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import CUBEMAP, GATHER, LAYERED, SURFACE_LOAD_STORE, ArrayShape, Texture

RESOURCE_ARRAY, RESOURCE_MIPMAP, RESOURCE_LINEAR, RESOURCE_PITCHED = range(4)


def check_format(thread: Thread, format_: int, channels: int) -> None:
    if format_ > max(FORMATS):
        raise thread.unsupported(f"the array format {format_:#x} is not implemented")
    require(format_ in FORMATS and channels in (1, 2, 4))


def _shape(thread: Thread, fields: Mapping[str, Any]) -> ArrayShape:
    width, height, depth, flags = (fields.get(name, 0) for name in ("Width", "Height", "Depth", "Flags"))
    check_format(thread, fields["Format"], fields["NumChannels"])
    if flags & ~(LAYERED | SURFACE_LOAD_STORE | CUBEMAP | GATHER):
        raise thread.unsupported("sparse, deferred and graphics arrays are not implemented")
    if flags & CUBEMAP:
        thread.expect(width == height and depth and (depth % 6 == 0 if flags & LAYERED else depth == 6))
        kind, sizes = "CUBEMAP", [width]
    elif flags & LAYERED:
        kind, sizes = ("2D_LAYERED", [width, height, depth]) if height else ("1D_LAYERED", [width, depth])
    else:
        sizes = [width, height, depth][: 3 if depth else 2 if height else 1]
        kind = f"{len(sizes)}D"
    limits = attributes.EXTENTS[f"TEXTURE{kind}"].values()
    thread.expect(all(0 < size <= limit for size, limit in zip(sizes, limits, strict=True)))
    return ArrayShape(width, height, depth, fields["Format"], fields["NumChannels"], flags)


def _name(thread: Thread, call: Call, parameter: str, thing: Array | Mipmap) -> int:
    handle = thread.create(call, parameter, thing)
    thread.context().own(handle)
    return handle


def _release(thread: Thread, array: Array, *named: Array | Mipmap) -> None:
    context = thread.context()
    context.synchronize()
    for thing in (array, *named):
        if forget := context.owned.pop(thing, None):
            forget()
    if array.allocation:
        array.allocation.free()


@handles("cuArrayCreate", "cuArray3DCreate")
def create_array(thread: Thread, call: Call) -> None:
    array = thread.allocate_array(_shape(thread, thread.pointee(call, "pAllocateArray")))
    array.handle = _name(thread, call, "pHandle", array)


@handles("cuArrayDestroy")
def destroy_array(thread: Thread, call: Call) -> None:
    _release(thread, thread.destroy(Array, call["hArray"]))


@handles("cuArrayGetDescriptor", "cuArray3DGetDescriptor", live_only=True)
def describe_array(thread: Thread, call: Call) -> None:
    shape = thread.get(Array, call["hArray"]).shape
    fields = {
        "Width": shape.width,
        "Height": shape.height,
        "Format": shape.format,
        "NumChannels": shape.channels,
    }
    if "3D" in call.function.name:
        fields |= {"Depth": shape.depth, "Flags": shape.flags}
    thread.answer(call, fields)


@handles("cuMipmappedArrayCreate")
def create_mipmap(thread: Thread, call: Call) -> None:
    shape = _shape(thread, thread.pointee(call, "pMipmappedArrayDesc"))
    longest = max(shape.width, shape.height, 0 if shape.flags & (LAYERED | CUBEMAP) else shape.depth)
    levels = min(max(call["numMipmapLevels"], 1), longest.bit_length())
    mipmap = Mipmap(thread.allocate_array(replace(shape, levels=levels)))
    mipmap.handle = _name(thread, call, "pHandle", mipmap)


@handles("cuMipmappedArrayGetLevel")
def mipmap_level(thread: Thread, call: Call) -> None:
    mipmap, level = thread.get(Mipmap, call["hMipmappedArray"]), call["level"]
    whole = mipmap.whole
    require(level < whole.shape.levels)
    if level not in mipmap.levels:
        array = Array(arrays.level_shape(whole.shape, level), whole.address + whole.shape.level_offset(level))
        array.handle = _name(thread, call, "pLevelArray", array)
        mipmap.levels[level] = array
    thread.answer(call, mipmap.levels[level].handle)


@handles("cuMipmappedArrayDestroy")
def destroy_mipmap(thread: Thread, call: Call) -> None:
    mipmap = thread.destroy(Mipmap, call["hMipmappedArray"])
    _release(thread, mipmap.whole, mipmap, *mipmap.levels.values())


@dataclass(eq=False)
class TextureObject:
    """A texture or surface object, with the descriptions that it was made from."""

    context: Context
    resource: Any
    sampling: Any


@dataclass
class Textures:
    objects: dict[int, TextureObject] = field(default_factory=dict)


def array_of(thread: Thread, kind: int, handle: int) -> Array:
    return thread.get(Array, handle) if kind == RESOURCE_ARRAY else thread.get(Mipmap, handle).whole


def _texels(thread: Thread, resource: Any) -> Texture:
    kind, where = resource.resType, resource.res
    if kind in (RESOURCE_ARRAY, RESOURCE_MIPMAP):
        array = array_of(thread, kind, where.array.hArray)
        return Texture("array", array.address, array.shape)
    require(kind in (RESOURCE_LINEAR, RESOURCE_PITCHED))
    memory = where.linear if kind == RESOURCE_LINEAR else where.pitch2D
    check_format(thread, memory.format, memory.numChannels)
    shape = ArrayShape(0, 0, 0, memory.format, memory.numChannels)
    texel = shape.texel_bytes
    thread.allocation(memory.devPtr)
    if kind == RESOURCE_LINEAR:
        require(memory.devPtr % texel == 0)
        return Texture("linear", memory.devPtr, replace(shape, width=memory.sizeInBytes // texel))
    shape = replace(shape, width=memory.width, height=memory.height)
    return pitched_texels(memory.devPtr, shape, memory.pitchInBytes)


def pitched_texels(address: int, shape: ArrayShape, pitch: int) -> Texture:
    require(address % attributes.TEXTURE_ALIGNMENT == 0 and pitch % attributes.TEXTURE_PITCH_ALIGNMENT == 0)
    require(0 < shape.width * shape.texel_bytes <= pitch and shape.height)
    return Texture("pitch2d", address, shape, pitch)


def _bind(thread: Thread, call: Call, texture: Texture, resource: Any, sampling: Any = None) -> None:
    textures, context = thread.process.state(Textures), thread.context()
    handle = next(thread.process.state(TextureHandles).fresh)
    thread.answer(call, handle)
    thread.process.device.bind_texture(handle, texture)
    thread.process.repeats.revoke_all()
    bound = textures.objects[handle] = TextureObject(context, resource, sampling)

    def unbind() -> None:
        del textures.objects[handle]
        thread.process.device.bind_texture(handle, None)

    context.owned[bound] = unbind


@handles("cuTexObjectCreate", live_only=True)
def create_texture(thread: Thread, call: Call) -> None:
    resource, sampling = thread.pointee(call, "pResDesc"), thread.pointee(call, "pTexDesc")
    if call.word("pResViewDesc"):
        raise Unsupported("a texture with a resource view is not implemented")
    texture = replace(
        _texels(thread, resource),
        address_modes=tuple(sampling.addressMode),
        filter_mode=sampling.filterMode,
        flags=sampling.flags,
        border=tuple(sampling.borderColor),
        mip_filter_mode=sampling.mipmapFilterMode,
        mip_bias=sampling.mipmapLevelBias,
        mip_clamp=(sampling.minMipmapLevelClamp, sampling.maxMipmapLevelClamp),
        max_anisotropy=sampling.maxAnisotropy,
    )
    _bind(thread, call, texture, resource, sampling)


@handles("cuSurfObjectCreate", live_only=True)
def create_surface(thread: Thread, call: Call) -> None:
    resource = thread.pointee(call, "pResDesc")
    require(resource.resType == RESOURCE_ARRAY)
    _bind(thread, call, replace(_texels(thread, resource), surface=True), resource)


def _texture_object(thread: Thread, call: Call) -> TextureObject:
    objects = thread.process.state(Textures).objects
    require(call.arguments.words[-1] in objects, Status.INVALID_VALUE)
    return objects[call.arguments.words[-1]]


@handles("cuTexObjectDestroy", "cuSurfObjectDestroy", live_only=True)
def destroy_texture(thread: Thread, call: Call) -> None:
    thread.context()
    if call.arguments.words[0]:
        bound = _texture_object(thread, call)
        bound.context.synchronize()
        bound.context.owned.pop(bound)()


@handles("cuTexObjectGetResourceDesc", "cuSurfObjectGetResourceDesc", live_only=True)
def get_resource(thread: Thread, call: Call) -> None:
    thread.answer(call, _texture_object(thread, call).resource)


@handles("cuTexObjectGetTextureDesc", live_only=True)
def get_sampling(thread: Thread, call: Call) -> None:
    sampling = _texture_object(thread, call).sampling
    require(sampling is not None)
    thread.answer(call, sampling)
